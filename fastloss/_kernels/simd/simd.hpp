// The only headers that know xsimd: what Cython cannot reach by declaration alone.
#pragma once

#include "exponents.hpp"
#include "registers.hpp"
#include "shuffles.hpp"
