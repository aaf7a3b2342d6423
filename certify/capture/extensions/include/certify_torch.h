// Stands for PyTorch's C++ headers. A tensor is a handle, and each of its operations is done by PyTorch in Python.
#pragma once
#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <cstring>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <sstream>
#include <utility>

#include "certify_bridge.h"

#ifdef CERTIFY_HALVES
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#endif

namespace c10 {
struct Half;
struct BFloat16;
using certify::call;
using certify::Object;
using std::nullopt;
using std::optional;

#ifdef CERTIFY_DYNAMIC
using Size = certify::Sym<int64_t>;
inline Size size_of(const Object& own) { return Size::of(own); }
#else
using Size = int64_t;
inline Size size_of(const Object& own) { return own.whole; }
#endif

#define CERTIFY_TYPES(F)                                                                                       \
    F(Byte, UInt8, uint8_t, "uint8") F(Char, Int8, int8_t, "int8") F(Short, Int16, int16_t, "int16")         \
    F(Int, Int32, int32_t, "int32") F(Long, Int64, int64_t, "int64") F(Half, Float16, c10::Half, "float16")  \
    F(Float, Float32, float, "float32") F(Double, Float64, double, "float64") F(Bool, Boolean, bool, "bool") \
    F(BFloat16, Bfloat16, c10::BFloat16, "bfloat16")
#define CERTIFY_NAME(name, ...) name,
enum class Type { CERTIFY_TYPES(CERTIFY_NAME) Other };
template <class T> constexpr Type type_of = Type::Other;
#define CERTIFY_TYPE(name, alias, c_type, text)                    \
    constexpr Type k##name = Type::name, k##alias = Type::name;   \
    template <> constexpr Type type_of<c_type> = Type::name;
CERTIFY_TYPES(CERTIFY_TYPE)
#define CERTIFY_TEXT(name, alias, c_type, text) text,
inline const char* const TYPE_NAMES[] = {CERTIFY_TYPES(CERTIFY_TEXT) "another type"};
inline Object describe(Type type) { return call("attribute", {TYPE_NAMES[int(type)]}); }
inline const char* toString(Type type) { return TYPE_NAMES[int(type)]; }
inline std::ostream& operator<<(std::ostream& out, Type type) { return out << toString(type); }

enum class DeviceKind { CPU, CUDA };
constexpr DeviceKind kCPU = DeviceKind::CPU, kCUDA = DeviceKind::CUDA;
inline Object describe(DeviceKind kind) { return call("device", {kind == kCUDA}); }
enum class Format { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
inline Object describe(Format format) {
    const char* names[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
    return call("attribute", {names[int(format)]});
}
}  // namespace c10

namespace at {
using namespace c10;
using ScalarType = Type;
using Dtype = Type;
using DeviceType = DeviceKind;
using MemoryFormat = Format;

struct Device {
    DeviceKind kind;
    Object object;
    Device(DeviceKind kind, int = 0) : kind(kind), object(kind) {}
    DeviceKind type() const { return kind; }
    bool is_cuda() const { return kind == kCUDA; }
    bool is_cpu() const { return kind == kCPU; }
    int index() const { return 0; }
    bool operator==(const Device& other) const { return kind == other.kind; }
    bool operator!=(const Device& other) const { return kind != other.kind; }
    friend std::ostream& operator<<(std::ostream& out, const Device& own) { return out << (own.is_cuda() ? "cuda" : "cpu"); }
};

struct TensorOptions {
    Object object = call("options", {});
    TensorOptions(Object own = {}) { object = call("options", {own}); }
    TensorOptions with(Object more) const { return call("options", {object, more}); }
    TensorOptions dtype(Object type) const { return with(type); }
    TensorOptions device(Object where, Object = {}) const { return with(where); }
    TensorOptions memory_format(Object format) const { return with(format); }
    TensorOptions requires_grad(bool) const { return *this; }
};
inline TensorOptions dtype(Object type) { return TensorOptions(type); }
inline TensorOptions device(Object where) { return TensorOptions(where); }

struct IntArrayRef : std::vector<Size> {
    using std::vector<Size>::vector;
    IntArrayRef(std::vector<Size> own) : std::vector<Size>(own) {}
    std::vector<Size> vec() const { return *this; }
    bool equals(const IntArrayRef& other) const { return *this == other; }
    IntArrayRef slice(size_t from, size_t count) const { return IntArrayRef(begin() + from, begin() + from + count); }
    IntArrayRef slice(size_t from) const { return slice(from, size() - from); }
    friend std::ostream& operator<<(std::ostream& out, const IntArrayRef& own) {
        for (Size extent : own) out << certify::unwrapped(extent) << ' ';
        return out;
    }
};

template <class T> struct DefaultPtrTraits {};
template <class T> struct RestrictPtrTraits {};
template <class T, size_t N, class Index> struct Row {
    T* cells;
    const Index *sizes, *strides;
    __host__ __device__ Index size(Index axis) const { return sizes[axis]; }
    __host__ __device__ decltype(auto) operator[](Index i) const {
        if constexpr (N == 1) return (cells[i * strides[0]]);
        else return Row<T, N - 1, Index>{cells + i * strides[0], sizes + 1, strides + 1};
    }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t> struct GenericPackedTensorAccessor {
    T* cells;
    Index sizes[N], strides[N];
    __host__ __device__ T* data() const { return cells; }
    __host__ __device__ Index size(Index axis) const { return sizes[axis]; }
    __host__ __device__ Index stride(Index axis) const { return strides[axis]; }
    __host__ __device__ decltype(auto) operator[](Index i) const { return Row<T, N, Index>{cells, sizes, strides}[i]; }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

template <class T> using opmath_type = std::conditional_t<std::is_class_v<T>, float, T>;
template <class T, bool> using acc_type = std::conditional_t<std::is_integral_v<T>, int64_t, opmath_type<T>>;

// Each takes the arguments of its ATen schema, in order.
#define CERTIFY_OPERATIONS(F)                                                                                         \
    F(abs) F(add) F(add_) F(addmm) F(all) F(amax) F(amin) F(any) F(argmax) F(argmin) F(bmm) F(clamp) F(clamp_)        \
    F(clamp_max) F(clamp_min) F(clone) F(contiguous) F(copy_) F(cos) F(cumsum) F(detach) F(div) F(div_) F(erf) F(exp) \
    F(expand) F(expand_as) F(fill_) F(flatten) F(flip) F(gather) F(index_select) F(log) F(log_softmax) F(logsumexp)   \
    F(masked_fill) F(matmul) F(maximum) F(mean) F(minimum) F(mm) F(mul) F(mul_) F(narrow) F(neg) F(new_empty)         \
    F(new_full) F(new_ones) F(new_zeros) F(norm) F(permute) F(pow) F(reciprocal) F(relu) F(relu_) F(repeat)           \
    F(reshape) F(reshape_as) F(rsqrt) F(select) F(sigmoid) F(sin) F(slice) F(softmax) F(sqrt) F(square) F(squeeze)    \
    F(std) F(sub) F(sub_) F(sum) F(t) F(tanh) F(to) F(transpose) F(tril) F(triu) F(type_as) F(unsqueeze) F(var)       \
    F(view) F(view_as) F(zero_)
#define CERTIFY_FUNCTIONS(F)                                                                                          \
    F(adaptive_avg_pool2d) F(adaptive_avg_pool3d) F(arange) F(avg_pool1d) F(avg_pool2d) F(avg_pool3d) F(batch_norm)   \
    F(cat) F(constant_pad_nd) F(conv1d) F(conv2d) F(conv3d) F(conv_transpose1d) F(conv_transpose2d)                   \
    F(conv_transpose3d) F(convolution) F(dropout) F(elu) F(empty) F(empty_like) F(empty_strided) F(full) F(full_like) \
    F(gelu) F(group_norm) F(hardswish) F(hardtanh) F(instance_norm) F(layer_norm) F(leaky_relu) F(linear)             \
    F(max_pool1d) F(max_pool2d) F(max_pool3d) F(mish) F(ones) F(ones_like) F(rand) F(rand_like) F(randn)              \
    F(randn_like) F(silu) F(softplus) F(stack) F(where) F(zeros) F(zeros_like)
#define CERTIFY_PARAMETERS                                                                                            \
    Object a = {}, Object b = {}, Object c = {}, Object d = {}, Object e = {}, Object f = {}, Object g = {},          \
           Object h = {}, Object i = {}

// Python hears of a tensor's end only when the next is made, since a static one outlives Python.
struct Life {
    Object object;
    static std::vector<Object>& ended() {
        static auto* all = new std::vector<Object>();
        return *all;
    }
    Life(Object own) : object(own) { call("hold", {own, std::exchange(ended(), {})}); }
    ~Life() { ended().push_back(object); }
};

struct Tensor {
    Object object = std::nullopt;
    std::shared_ptr<Life> life;
    Tensor() = default;
    explicit Tensor(Object own) : object(own), life(std::make_shared<Life>(own)) {}
    Object ask(const char* what, Object argument = {}) const { return call("ask", {what, object, argument}); }

    bool defined() const { return object.kind == certify::HANDLE; }
    int64_t dim() const { return ask("dim").whole; }
    int64_t ndimension() const { return dim(); }
    Size size(Object axis) const { return size_of(ask("size", axis)); }
    Size stride(Object axis) const { return size_of(ask("stride", axis)); }
    Size numel() const { return defined() ? size_of(ask("numel")) : Size(0); }
    Size nbytes() const { return numel() * element_size(); }
    int64_t element_size() const { return ask("element_size").whole; }
    int64_t itemsize() const { return element_size(); }
    IntArrayRef each(const char* what) const {
        IntArrayRef all;
        for (int64_t axis = 0; axis < dim(); ++axis) all.push_back(size_of(ask(what, axis)));
        return all;
    }
    IntArrayRef sizes() const { return each("size"); }
    IntArrayRef strides() const { return each("stride"); }
    bool is_contiguous(Format format = Format::Contiguous) const { return call("is_contiguous", {object, format}).whole; }
    bool is_floating_point() const { return ask("is_floating_point").whole; }
    bool is_cuda() const { return ask("is_cuda").whole; }
    bool requires_grad() const { return ask("requires_grad").whole; }
    int get_device() const { return 0; }
    Device device() const { return is_cuda() ? kCUDA : kCPU; }
    TensorOptions options() const { return TensorOptions(ask("dtype")).device(device()); }
    Type scalar_type() const {
        int number = 0;
        while (Type(number) != Type::Other && !call("same", {ask("dtype"), Type(number)}).whole) ++number;
        return Type(number);
    }
    Type dtype() const { return scalar_type(); }
    struct Kinds {
        Type type;
        bool on_gpu;
        operator Type() const { return type; }
        Type scalarType() const { return type; }
        bool is_cuda() const { return on_gpu; }
    };
    Kinds type() const { return {scalar_type(), is_cuda()}; }

    template <class T = void> T* data_ptr() const {
        constexpr Type wanted = type_of<std::remove_const_t<T>>;
        return reinterpret_cast<T*>(call("address", {object, wanted == Type::Other ? Object() : Object(wanted)}).whole);
    }
    template <class T = void> T* mutable_data_ptr() const { return data_ptr<T>(); }
    template <class T = void> const T* const_data_ptr() const { return data_ptr<T>(); }
    template <class T> T* data() const { return data_ptr<T>(); }
    template <class T> T item() const { return certify::plain_value<T>(call("item", {object})); }
    template <class T, size_t N, template <class> class Traits, class Index> auto packed() const {
        if (dim() != N) throw std::runtime_error("an accessor has another number of axes than its tensor");
        GenericPackedTensorAccessor<T, N, Traits, Index> result{data_ptr<T>()};
        for (size_t axis = 0; axis < N; ++axis) result.sizes[axis] = size(axis), result.strides[axis] = stride(axis);
        return result;
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits> auto packed_accessor32() const { return packed<T, N, Traits, int32_t>(); }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits> auto packed_accessor64() const { return packed<T, N, Traits, int64_t>(); }

#define CERTIFY_METHOD(name) \
    Tensor name(CERTIFY_PARAMETERS) const { return Tensor(call("aten", {#name, object, a, b, c, d, e, f, g, h, i})); }
    CERTIFY_OPERATIONS(CERTIFY_METHOD)
    Tensor cuda() const { return to(kCUDA); }
    Tensor toType(Type type) const { return to(type); }
    Tensor operator[](Object at) const { return select(0, at); }
    Tensor operator-() const { return neg(); }
    Tensor max() const { return Tensor(call("aten", {"max", object})); }
    Tensor min() const { return Tensor(call("aten", {"min", object})); }
    std::tuple<Tensor, Tensor> along(const char* name, Object axis, bool keep) const {
        Object pair = call("aten", {name, object, axis, keep});
        return {Tensor(call("part", {pair, 0})), Tensor(call("part", {pair, 1}))};
    }
    std::tuple<Tensor, Tensor> max(int64_t axis, bool keep = false) const { return along("max", axis, keep); }
    std::tuple<Tensor, Tensor> min(int64_t axis, bool keep = false) const { return along("min", axis, keep); }
};

// A first parameter that no number converts to keeps `exp(x)` for numbers where `using namespace torch` stands.
#define CERTIFY_OF_TENSOR(name) \
    inline Tensor name(const Tensor& own, CERTIFY_PARAMETERS) { return own.name(a, b, c, d, e, f, g, h, i); }
#define CERTIFY_FUNCTION(name) \
    inline Tensor name(CERTIFY_PARAMETERS) { return Tensor(call("aten", {#name, a, b, c, d, e, f, g, h, i})); }
namespace operations {
CERTIFY_OPERATIONS(CERTIFY_OF_TENSOR)
CERTIFY_FUNCTIONS(CERTIFY_FUNCTION)
inline Tensor max(const Tensor& own) { return own.max(); }
inline Tensor min(const Tensor& own) { return own.min(); }
inline Tensor max(const Tensor& a, const Tensor& b) { return a.maximum(b); }
inline Tensor min(const Tensor& a, const Tensor& b) { return a.minimum(b); }
inline auto max(const Tensor& own, int64_t axis, bool keep = false) { return own.max(axis, keep); }
inline auto min(const Tensor& own, int64_t axis, bool keep = false) { return own.min(axis, keep); }
}  // namespace operations
using namespace operations;

#define CERTIFY_OPERATOR(op, name)                                                                            \
    inline Tensor operator op(const Tensor& a, Object b) { return a.name(b); }                               \
    inline Tensor& operator op##=(Tensor& a, Object b) { return a.name##_(b), a; }                           \
    template <class T, certify::If<certify::is_number<T>> = 0> Tensor operator op(T a, const Tensor& b) {    \
        return Tensor(call("operator", {#op, a, b}));                                                         \
    }
CERTIFY_OPERATOR(+, add) CERTIFY_OPERATOR(-, sub) CERTIFY_OPERATOR(*, mul) CERTIFY_OPERATOR(/, div)

struct NoGradGuard {
    template <class... T> NoGradGuard(T&&...) {}
};
using DeviceGuard = NoGradGuard;
using OptionalDeviceGuard = NoGradGuard;
inline Device device_of(const Tensor& own) { return own.device(); }

}  // namespace at

namespace c10::cuda {
struct CUDAStream {
    cudaStream_t stream() const { return nullptr; }
    operator cudaStream_t() const { return nullptr; }
};
template <class... T> CUDAStream getCurrentCUDAStream(T...) { return {}; }
template <class... T> CUDAStream getDefaultCUDAStream(T...) { return {}; }
inline cudaDeviceProp* getCurrentDeviceProperties() {
    static cudaDeviceProp card;
    return cudaGetDeviceProperties(&card, 0), &card;
}
using CUDAGuard = at::NoGradGuard;
using OptionalCUDAGuard = at::NoGradGuard;
}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
}  // namespace at::cuda

namespace c10 {
using at::Device, at::DeviceType, at::IntArrayRef, at::MemoryFormat, at::ScalarType;
}  // namespace c10

namespace torch {
using namespace at;
template <class F> F wrap_pybind_function(F function) { return function; }
}  // namespace torch

namespace certify {
template <class... T> [[noreturn]] void fail(const T&... parts) {
    std::ostringstream text;
    (text << ... << unwrapped(parts));
    throw std::runtime_error(text.str());
}
}  // namespace certify

#define TORCH_CHECK(condition, ...) \
    if (!(condition)) ::certify::fail("expected " #condition ". ", ##__VA_ARGS__)
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR ::certify::fail
#define C10_CUDA_CHECK(call) (void)(call)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0

#define CERTIFY_CASE(c_type, ...)      \
    case c10::type_of<c_type>: {       \
        using scalar_t = c_type;       \
        return __VA_ARGS__();          \
    }
#define CERTIFY_SWITCH(type, name, ...)                                          \
    [&] {                                                                        \
        switch (c10::Type(type)) {                                               \
            __VA_ARGS__                                                          \
            default: ::certify::fail(name, " is not implemented for this type"); \
        }                                                                        \
    }()
namespace certify {
template <c10::Type> struct CType;
#define CERTIFY_C_TYPE(name, alias, c_type, text) template <> struct CType<c10::Type::name> { using type = c_type; };
CERTIFY_TYPES(CERTIFY_C_TYPE)
}  // namespace certify
#define AT_DISPATCH_SWITCH CERTIFY_SWITCH
#define AT_DISPATCH_CASE(kind, ...) CERTIFY_CASE(::certify::CType<kind>::type, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) CERTIFY_CASE(double, __VA_ARGS__) CERTIFY_CASE(float, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                        \
    CERTIFY_CASE(uint8_t, __VA_ARGS__) CERTIFY_CASE(int8_t, __VA_ARGS__) CERTIFY_CASE(int16_t, __VA_ARGS__) \
    CERTIFY_CASE(int32_t, __VA_ARGS__) CERTIFY_CASE(int64_t, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) CERTIFY_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...) CERTIFY_SWITCH(type, name, AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__))
#define AT_DISPATCH_ALL_TYPES(type, name, ...) \
    CERTIFY_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(first, type, name, ...) \
    CERTIFY_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(first, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(first, second, type, name, ...)                                           \
    CERTIFY_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(first, __VA_ARGS__) \
                                   AT_DISPATCH_CASE(second, __VA_ARGS__))

#include "certify_module.h"
