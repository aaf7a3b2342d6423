// Stands for pybind11 and `TORCH_LIBRARY`: hands each function of an extension to Python.
#pragma once

namespace certify {

template <class T> struct Tag {};
template <class T> T from(const Object& own, Tag<T>) {
    if constexpr (is_sym<T>) return T::of(own);
    else if (own.handle) call("fix", {own});
    if constexpr (!is_sym<T>) return plain_value<T>(own);
}
inline at::Tensor from(const Object& own, Tag<at::Tensor>) { return at::Tensor(call("tensor", {own})); }
inline std::string from(const Object& own, Tag<std::string>) { return reinterpret_cast<const char*>(own.whole); }
template <class T> std::optional<T> from(const Object& own, Tag<std::optional<T>>) {
    return own.kind == NONE ? std::optional<T>() : from(own, Tag<T>());
}
template <class T> std::vector<T> from(const Object& own, Tag<std::vector<T>>) {
    std::vector<T> items;
    for (long at = 0; at < call("length", {own}).whole; ++at) items.push_back(from(call("part", {own, at}), Tag<T>()));
    return items;
}
inline at::IntArrayRef from(const Object& own, Tag<at::IntArrayRef>) { return from(own, Tag<std::vector<at::Size>>()); }

template <class R, class... A, size_t... I>
Object invoke(std::function<R(A...)>& function, const Object* args, std::index_sequence<I...>) {
    std::tuple<std::decay_t<A>...> values{from(args[I], Tag<std::decay_t<A>>())...};
    if constexpr (std::is_void_v<R>) return std::apply(function, values), Object(std::nullopt);
    else return Object(std::apply(function, values));
}

template <class R, class... A> int serve(std::function<R(A...)>* function, const Object* args, Object* result) {
    try {
        *result = invoke(*function, args, std::index_sequence_for<A...>());
        return 0;
    } catch (const std::exception& error) {
        *result = Object(std::string(error.what()));
    } catch (...) {
    }
    return 1;
}

struct Module {
    const char* library;
    const char* text;

    template <class R, class... A> Module& define(const char* name, std::function<R(A...)> function, Object names) {
        auto* kept = new std::function<R(A...)>(function);
        call("define", {library, name, reinterpret_cast<long>(&serve<R, A...>), reinterpret_cast<long>(kept), sizeof...(A), names});
        return *this;
    }
    template <class F, class... T> Module& def(const char* name, F function, T... more) {
        return define(name, std::function(function), call("list", {Object(more)...}));
    }
    Module& def(const char*) { return *this; }
    template <class F> Module& impl(const char* name, F function) { return def(name, function); }
    template <class F> Module& impl(const char* name, at::DeviceKind kind, F function) { return kind == at::kCUDA ? def(name, function) : *this; }
    const char*& doc() { return text; }
};

struct Registration {
    Registration(const char* library, const char* key, void (*fill)(Module&));
};
}  // namespace certify

namespace pybind11 {
struct arg {
    certify::Object object;
    arg(const char* name) : object(certify::call("list", {name})) {}
    arg& operator=(certify::Object value) { return object = certify::call("list", {certify::call("part", {object, 0}), value}), *this; }
};
inline std::nullopt_t none() { return std::nullopt; }
using module = certify::Module;
using module_ = certify::Module;
}  // namespace pybind11
namespace py = pybind11;

#define CERTIFY_TEXT_OF(word) #word
#define CERTIFY_REGISTER(function, library, key, m)                                  \
    static void function(certify::Module&);                                          \
    static certify::Registration function##_registration(library, key, function);   \
    static void function(certify::Module& m)
#define PYBIND11_MODULE(name, m, ...) CERTIFY_REGISTER(certify_module, "", "", m)
#define TORCH_LIBRARY(name, m) CERTIFY_REGISTER(certify_library, CERTIFY_TEXT_OF(name), "", m)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, m) CERTIFY_REGISTER(certify_kernels_##key, CERTIFY_TEXT_OF(name), #key, m)
#define TORCH_FN(function) function
