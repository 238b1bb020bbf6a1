"""The C identifier that a header's file name gives."""

import re

_KEYWORDS = """
    alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const
    constexpr continue decltype default delete do double else enum explicit export extern false
    float for friend goto if inline int long main mutable namespace new noexcept not nullptr
    operator or private protected public register requires restrict return short signed sizeof
    static static_assert std struct switch template this throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile while xor linux unix
""".split()  # noqa: SIM905

# Each also comes with the suffixes f and l. Most files are named after a function, so these matter.
_MATH = """
    acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi cbrt ceil copysign cos cosh cospi
    drem erf erfc exp exp10 exp10m1 exp2 exp2m1 expm1 fabs fdim finite floor fma fmax fmin fmod
    frexp gamma hypot ilogb isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log10p1
    log1p log2 log2p1 logb logp1 lrint lround modf nan nearbyint nextafter nexttoward pow pow10
    remainder remquo rint round roundeven rsqrt scalb scalbln scalbn significand sin sincos sinh
    sinpi sqrt tan tanh tanpi tgamma trunc y0 y1 yn cabs carg ccos cexp cimag clog conj cpow creal
    csin csqrt ctan
""".split()  # noqa: SIM905

_LIBRARY = """
    abort abs access alloca assert atof atoi calloc clock close complex div errno exit ffs fopen
    fpclassify fprintf fread free fwrite getc getchar index isfinite isnormal labs link malloc
    memcmp memcpy memmove memset offsetof open pause pipe printf putc putchar puts qsort raise rand
    random read realloc remove rename rewind rindex scanf select signal signbit signgam sleep srand
    stderr stdin stdout strcmp strcpy strlen sync system time wait write
    EOF FILE I INFINITY NAN NULL
""".split()  # noqa: SIM905

_TAKEN = {*_KEYWORDS, *_LIBRARY, *(name + suffix for name in _MATH for suffix in ("", "f", "l"))}
# The standard headers' types, limits and mathematical constants.
_STANDARD_PATTERN = re.compile(r"\w*_t|[A-Z0-9_]+_(MAX|MIN|WIDTH|C)|M_[A-Z0-9_]+")


def identifier(stem: str) -> str:
    """The stem itself where C, C++ and the standard headers leave it free; else `reluc_` first."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", stem)
    free = name[:1].isalpha() and name not in _TAKEN and not _STANDARD_PATTERN.fullmatch(name)
    return name if free else f"reluc_{name.lstrip('_')}"
