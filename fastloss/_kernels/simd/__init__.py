"""The register types: the only code that knows xsimd or an intrinsic."""
