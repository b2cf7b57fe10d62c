//! The instruction set, chosen at run time.

use crate::base::error::{Error, Result};

/// A value exists only for a set that this processor has, so code that holds one may use it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX2 with dot products of bytes, as Intel's laptops have it.
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// AVX-512 with dot products of bytes.
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// NEON with dot products of bytes.
    #[cfg(target_arch = "aarch64")]
    DotProduct,
    /// The same, with products of small matrices of bytes.
    #[cfg(target_arch = "aarch64")]
    I8mm,
}

impl Isa {
    /// Every set that this processor runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let extensions = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            let avx512 = avx2 && has!("avx512f");
            let vnni = avx512 && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni");
            [
                avx2.then_some(Level::Avx2),
                (avx2 && has!("avxvnni")).then_some(Level::AvxVnni),
                avx512.then_some(Level::Avx512),
                vnni.then_some(Level::Avx512Vnni),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        let extensions = {
            use std::arch::is_aarch64_feature_detected as has;
            [
                Some(Level::Neon),
                has!("dotprod").then_some(Level::DotProduct),
                (has!("dotprod") && has!("i8mm")).then_some(Level::I8mm),
            ]
        };
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let extensions = [None];
        std::iter::once(Level::Portable).chain(extensions.into_iter().flatten()).map(Self)
    }

    /// Also AVX-VNNI wherever there is AVX2, since its kernel emulates its one instruction in tests.
    #[cfg(test)]
    pub fn testable() -> Vec<Self> {
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
        let mut sets: Vec<Self> = Self::available().collect();
        #[cfg(target_arch = "x86_64")]
        if sets.contains(&Self(Level::Avx2)) && !sets.contains(&Self(Level::AvxVnni)) {
            sets.push(Self(Level::AvxVnni));
        }
        sets
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Level::Portable))
    }

    /// The set that `DSSD_ISA` names, which lets one machine time another's kernels, or else the best.
    pub fn chosen() -> Result<Self> {
        let name = std::env::var("DSSD_ISA").ok().filter(|name| !name.is_empty());
        name.map_or(Ok(Self::best()), |name| Self::named(&name))
    }

    fn named(name: &str) -> Result<Self> {
        Self::available().find(|isa| isa.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = Self::available().map(Self::name).collect();
            let names = names.join(", ");
            Error::Request(format!("DSSD_ISA is {name:?}. Unset it, or use one of: {names}."))
        })
    }

    pub fn level(self) -> Level {
        self.0
    }

    pub fn multiplies_bytes(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni | Level::Avx512Vnni => true,
            #[cfg(target_arch = "aarch64")]
            Level::DotProduct | Level::I8mm => true,
            _ => false,
        }
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni => "AVX-VNNI",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => "AVX-512 VNNI",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "NEON",
            #[cfg(target_arch = "aarch64")]
            Level::DotProduct => "NEON with dot products",
            #[cfg(target_arch = "aarch64")]
            Level::I8mm => "NEON with i8mm",
        }
    }

    /// Lets the compiler use wide vectors for the plain loops that are inlined into `body`. Rust
    /// never reorders or fuses float operations, so the result is the same as without.
    #[inline(always)]
    pub fn vectorise<T>(self, body: impl FnOnce() -> T) -> T {
        match self.0 {
            Level::Portable => body(),
            // Every AArch64 build may use NEON already.
            #[cfg(target_arch = "aarch64")]
            Level::Neon | Level::DotProduct | Level::I8mm => body(),
            // SAFETY: these levels are built only after these features were detected.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::AvxVnni | Level::Avx512 => unsafe { with_avx2(body) },
            // SAFETY: so is this one.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => unsafe { with_avx512(body) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
    body()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vl")]
fn with_avx512<T>(body: impl FnOnce() -> T) -> T {
    body()
}

#[test]
fn only_a_set_that_this_processor_has_can_be_named() {
    assert_eq!(Isa::named("Portable").unwrap().level(), Level::Portable);
    crate::testing::assert_refused(Isa::named("MMX"), &["DSSD_ISA", "one of: portable"]);
}
