# A number held as mantissa * exp(scale), so that exp(score) exists for every score.
#
# A scale is always a score, or a sum of a few. So the scales in a ratio of equal scores cancel
# exactly, however large they are. All bits zero is the number 0.

cdef extern from * nogil:
    """
    #include <cmath>
    struct Scaled {
      double mantissa, scale;
      Scaled operator+(Scaled b) const {
        if (b.mantissa == 0) return *this;
        if (mantissa == 0) return b;
        if (scale < b.scale) return {b.mantissa + mantissa * std::exp(scale - b.scale), b.scale};
        return {mantissa + b.mantissa * std::exp(b.scale - scale), scale};
      }
      Scaled operator*(double b) const { return {mantissa * b, scale}; }
      Scaled operator*(Scaled b) const { return {mantissa * b.mantissa, scale + b.scale}; }
      Scaled operator/(Scaled b) const { return {mantissa / b.mantissa, scale - b.scale}; }
    };
    """
    cdef cppclass Scaled:
        double mantissa
        double scale
        Scaled operator+(Scaled)
        Scaled operator*(double)
        Scaled operator*(Scaled)
        Scaled operator/(Scaled)

from libc.math cimport exp

ctypedef fused Number:
    double
    Scaled


cdef inline Number number(Number like, double x) noexcept nogil:
    if Number is double:
        return x
    else:
        like.mantissa, like.scale = x, 0
        return like


cdef inline double plain(Number x) noexcept nogil:
    if Number is double:
        return x
    else:
        return x.mantissa * exp(x.scale) if x.mantissa != 0 else 0
