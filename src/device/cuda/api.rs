//! The functions of NVIDIA's driver that dssd calls, looked up when the program runs.
//!
//! They are declared here because cudarc's return an enum of CUDA 12.0's status codes, for which a
//! newer driver's code would be undefined behaviour.
#![expect(non_snake_case, reason = "these are the driver's own names")]

use std::ffi::{c_char, c_void};

use crate::base::error::{Error, Result};

pub const NO_DRIVER: &str = "no NVIDIA driver is installed";

/// A context, module, function, stream, event or graph.
pub type Handle = *mut c_void;

#[derive(Clone, Copy)]
#[repr(transparent)]
#[must_use]
pub struct Status(u32);

impl Status {
    pub fn check(self) -> Result<()> {
        let problem = match self.0 {
            0 => return Ok(()),
            2 => {
                "the GPU is out of memory. Close other programs on it, or use a smaller context or precision"
            }
            100 => "the NVIDIA driver finds no GPU",
            code @ (218 | 221..=223) => &format!(
                "the NVIDIA driver cannot compile dssd's kernels (CUDA error {code}). Update or reinstall the driver"
            ),
            code => &format!(
                "the GPU failed or was lost (CUDA error {code}). Check it with nvidia-smi, and restart dssd"
            ),
        };
        Err(Error::Gpu(problem.to_owned()))
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Api {
            pub fn load() -> Result<Self> {
                let too_old = |name| {
                    Error::Gpu(format!("the NVIDIA driver lacks {name}. Update it to 550 or later"))
                };
                // SAFETY: the library is NVIDIA's and is never unloaded, and each signature is as
                // `cuda.h` has it.
                unsafe {
                    if !cudarc::driver::sys::is_culib_present() {
                        return Err(Error::Gpu(NO_DRIVER.into()));
                    }
                    let library = cudarc::driver::sys::culib();
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes()).map_err(|_| too_old(stringify!($name)))?,)*
                    })
                }
            }
        }
    };
}

functions! {
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
    cuDeviceGet(*mut i32, i32);
    cuDeviceGetName(*mut c_char, i32, i32);
    cuDeviceGetAttribute(*mut i32, u32, i32);
    cuDevicePrimaryCtxRetain(*mut Handle, i32);
    cuDevicePrimaryCtxRelease_v2(i32);
    cuCtxSetCurrent(Handle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleUnload(Handle);
    cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *mut c_void, *mut *mut c_void);
    cuStreamCreate(*mut Handle, u32);
    cuStreamDestroy_v2(Handle);
    cuStreamSynchronize(Handle);
    cuStreamBeginCapture_v2(Handle, u32);
    cuStreamEndCapture(Handle, *mut Handle);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphDestroy(Handle);
    cuGraphExecDestroy(Handle);
    cuEventCreate(*mut Handle, u32);
    cuEventRecord(Handle, Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
    cuEventDestroy_v2(Handle);
}
