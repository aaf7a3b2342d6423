"""Reads the kernels of a report on captured launches."""


def verdicts(kernels):
    return [kernel["verdict"] for kernel in getattr(kernels, "kernels", kernels)]


def messages(kernels):
    found = getattr(kernels, "kernels", kernels)
    return "\n".join(f["message"] for kernel in found for own in kernel["properties"] for f in own["findings"])


def assumed(kernels):
    return "\n".join(words for kernel in getattr(kernels, "kernels", kernels) for words in kernel["assumptions"])
