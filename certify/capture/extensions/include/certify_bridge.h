// Values that pass between an extension's host code and certify's Python, and integers that may be symbolic.
#pragma once
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

namespace certify {

template <class T> struct Sym;
template <class T> constexpr bool is_sym = false;
template <class T> constexpr bool is_sym<Sym<T>> = true;
template <class T> constexpr bool is_number = std::is_arithmetic_v<T> || is_sym<T>;
template <bool B> using If = std::enable_if_t<B, int>;

enum Kind : long { ABSENT, NONE, BOOL, WHOLE, REAL, TEXT, HANDLE };

// A symbolic number has a handle beside its value.
struct Object {
    long kind = ABSENT;
    long long whole = 0;
    double real = 0;
    long handle = 0;

    Object() = default;
    Object(std::nullopt_t) : kind(NONE) {}
    Object(bool value) : kind(BOOL), whole(value) {}
    Object(const char* text) : kind(TEXT), whole(reinterpret_cast<long long>(text)) {}
    Object(const std::string& text);
    Object(std::initializer_list<Object> items);
    template <class T, If<std::is_integral_v<T>> = 0> Object(T value) : kind(WHOLE), whole(value) {}
    template <class T, If<std::is_floating_point_v<T>> = 0> Object(T value) : kind(REAL), real(value) {}
    template <class T, If<std::is_enum_v<T>> = 0> Object(T value) : Object(describe(value)) {}
    template <class T> Object(const Sym<T>& number) : Object(number.value) { handle = number.handle; }
    template <class T> Object(const std::optional<T>& given) : Object(given ? Object(*given) : Object(std::nullopt)) {}
    template <class T> Object(const std::vector<T>& items);
    template <class... T> Object(const std::tuple<T...>& items);
    template <class T, class = decltype(std::declval<T>().object)> Object(const T& own) : Object(own.object) {}
};

struct Raised {};  // Python has the exception.
using Callback = int (*)(const char* name, long count, const Object* args, Object* result);
extern Callback callback;

inline Object call_with(const char* name, long count, const Object* args) {
    Object result;
    if (callback(name, count, args, &result)) throw Raised();
    return result;
}
inline Object call(const char* name, std::initializer_list<Object> args) { return call_with(name, args.size(), args.begin()); }

inline Object::Object(const std::string& text) : Object(call("keep", {Object(text.c_str())})) {}
inline Object::Object(std::initializer_list<Object> items) { *this = call("list", items); }
template <class T> Object::Object(const std::vector<T>& items) {
    std::vector<Object> own(items.begin(), items.end());
    *this = call_with("list", own.size(), own.data());
}
template <class... T> Object::Object(const std::tuple<T...>& items) {
    *this = std::apply([](const T&... own) { return call("tuple", {Object(own)...}); }, items);
}

template <class T> T plain_value(const Object& own) { return own.kind == REAL ? static_cast<T>(own.real) : static_cast<T>(own.whole); }

// It acts as a T. Wherever it must become a plain T, Python hears that the claim is for that one value.
template <class T> struct Sym {
    T value{};
    long handle = 0;

    Sym() = default;
    template <class U, If<std::is_arithmetic_v<U> || std::is_enum_v<U>> = 0> Sym(U plain) : value(static_cast<T>(plain)) {}
    template <class U> Sym(const Sym<U>& other) : value(static_cast<T>(other.value)) { follow("+", other, U()); }
    static Sym of(const Object& own) {
        Sym result(plain_value<T>(own));
        result.follow("+", own, 0);
        return result;
    }
    void follow(const char* op, const Object& a, const Object& b) {
        constexpr auto most = std::numeric_limits<std::conditional_t<std::is_integral_v<T> && sizeof(T) < 8, T, long>>::max();
        if (a.handle || b.handle) handle = call("arithmetic", {op, a, b, value, std::is_signed_v<T>, most}).handle;
    }

    operator T() const {
        if (handle) call("fix", {*this});
        return value;
    }
    explicit operator bool() const { return *this != 0; }
    T* operator&() {
        *this = Sym(T(*this));
        return &value;
    }
    const T* operator&() const { return (void)T(*this), &value; }
    Sym operator-() const { return T() - *this; }
    Sym& operator++() { return *this = *this + 1; }
    Sym& operator--() { return *this = *this - 1; }
    Sym operator++(int) { return ++*this - 1; }
    Sym operator--(int) { return --*this + 1; }
};

template <class T> T unwrapped(T plain) { return plain; }
template <class T> T unwrapped(Sym<T> number) { return number.value; }
template <class A, class B> using Mixed = If<is_number<A> && is_number<B> && (is_sym<A> || is_sym<B>)>;
template <class A, class B> using Common = Sym<decltype(unwrapped(A()) + unwrapped(B()))>;

#define CERTIFY_ARITHMETIC(op)                                                          \
    template <class A, class B, Mixed<A, B> = 0> auto operator op(A a, B b) {          \
        Common<A, B> left(a), right(b), result(left.value op right.value);             \
        result.follow(#op, left, right);                                                \
        return result;                                                                  \
    }                                                                                   \
    template <class T, class B> Sym<T>& operator op##=(Sym<T>& a, B b) { return a = a op b; }
CERTIFY_ARITHMETIC(+) CERTIFY_ARITHMETIC(-) CERTIFY_ARITHMETIC(*) CERTIFY_ARITHMETIC(/) CERTIFY_ARITHMETIC(%)
CERTIFY_ARITHMETIC(<<) CERTIFY_ARITHMETIC(>>) CERTIFY_ARITHMETIC(&) CERTIFY_ARITHMETIC(|) CERTIFY_ARITHMETIC(^)

#define CERTIFY_COMPARISON(op)                                                          \
    template <class A, class B, Mixed<A, B> = 0> bool operator op(A a, B b) {          \
        Common<A, B> left(a), right(b);                                                 \
        if (left.handle || right.handle) call("compare", {#op, left, right});          \
        return left.value op right.value;                                               \
    }
CERTIFY_COMPARISON(<) CERTIFY_COMPARISON(<=) CERTIFY_COMPARISON(>) CERTIFY_COMPARISON(>=) CERTIFY_COMPARISON(==)
CERTIFY_COMPARISON(!=)

#define CERTIFY_EXTREME(name, op)                                                       \
    template <class T = void, class A, class B> auto name(A a, B b) {                  \
        std::conditional_t<std::is_void_v<T>, Common<A, B>, T> left(a), right(b);      \
        decltype(left) result(right.value op left.value ? right.value : left.value);   \
        result.follow(#name, left, right);                                              \
        return result;                                                                  \
    }
CERTIFY_EXTREME(min, <) CERTIFY_EXTREME(max, >)

template <class T> auto sqrt(Sym<T> a) {
    Sym<std::conditional_t<std::is_same_v<T, float>, float, double>> result(std::sqrt(a.value));
    result.follow("sqrt", a, 0);
    return result;
}
template <class T> Sym<float> sqrtf(Sym<T> a) { return sqrt(Sym<float>(a)); }
template <class T> Sym<float> rsqrtf(Sym<T> a) { return 1 / sqrtf(a); }

// Gives both sides of a `?:` one type.
template <class T> auto side(T value) {
    if constexpr (!is_number<T> || std::is_same_v<T, bool>) return value;
    else return Sym<std::conditional_t<std::is_integral_v<decltype(unwrapped(value))>, long, double>>(value);
}

struct Dim3 {
    Sym<unsigned> x, y, z;
    template <class X = int, class Y = int, class Z = int, If<is_number<X>> = 0>
    Dim3(X x = 1, Y y = 1, Z z = 1) : x(x), y(y), z(z) {}
    Dim3(dim3 own) : x(own.x), y(own.y), z(own.z) {}
    operator dim3() const { return dim3(x, y, z); }
    dim3 plain() const { return dim3(x.value, y.value, z.value); }
};

template <class T> Object if_symbolic(const T&) { return std::nullopt; }
template <class T> Object if_symbolic(const Sym<T>& number) { return number; }

// Tells Python what the numbers of a launch stand for, and then makes the launch with their values.
template <class Run> auto launch(Run run, Dim3 grid, Dim3 block, Sym<size_t> shared = 0, cudaStream_t stream = nullptr) {
    return [=](auto... args) {
        call("expect", {grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, if_symbolic(args)...});
        run(grid.plain(), block.plain(), shared.value, stream, unwrapped(args)...);
    };
}

}  // namespace certify
