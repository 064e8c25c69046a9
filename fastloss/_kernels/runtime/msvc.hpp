// MSVC reads this first in every module.
#pragma once

// From Visual Studio 17.10, a std::mutex would crash beside an older msvcp140.dll, which another
// package may have loaded.
#define _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR

#define _USE_MATH_DEFINES  // For M_LN2 and its kin.

// Before Visual Studio 2022, /fp:precise fuses multiply-adds, which breaks compensated sums.
#pragma fp_contract(off)
