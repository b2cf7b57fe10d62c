//! The calls into NVIDIA's driver, which is loaded at run time. All of CUDA's `unsafe` is here.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use serde::Serialize;

use super::launch::Launch;
use crate::base::error::{Error, Result};

const PTX: &str = concat!(include_str!("kernels/kernels.ptx"), "\0");
/// The CUDA version of the compiler that made the PTX, as the driver counts them.
const OLDEST_DRIVER: i32 = 12_040;
const OLDEST_CAPABILITY: [i32; 2] = [7, 5];
pub const NO_DRIVER: &str = "no NVIDIA driver is installed";

#[derive(Clone, Debug, Serialize)]
pub struct GpuInfo {
    pub name: String,
    /// The newest CUDA version that the driver runs.
    pub driver: String,
    pub compute_capability: String,
    pub vram_free_bytes: u64,
    pub vram_total_bytes: u64,
}

impl GpuInfo {
    pub fn describe(&self) -> String {
        let Self { name, compute_capability, driver, .. } = self;
        format!("{name}, compute capability {compute_capability}, driver for CUDA {driver}")
    }
}

/// The first GPU, with our kernels and one stream.
pub struct Driver {
    pub info: GpuInfo,
    device: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    stream: sys::CUstream,
    functions: HashMap<&'static str, sys::CUfunction>,
    graphs: Vec<sys::CUgraphExec>,
}

// SAFETY: handles belong to the context, not to a thread, and `call` makes the context current.
unsafe impl Send for Driver {}

fn check(status: CUresult) -> Result<()> {
    let problem = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_NO_DEVICE => "the NVIDIA driver finds no GPU",
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            "the GPU is out of memory. Close other programs on it, or use a smaller context or \
             precision"
        }
        _ => &format!(
            "the GPU failed or was lost ({status:?}). Check it with nvidia-smi, and restart dssd"
        ),
    };
    Err(Error::Gpu(problem.to_owned()))
}

impl Driver {
    pub fn open() -> Result<Self> {
        let unusable = |problem: String| Err(Error::Gpu(problem));
        let (mut version, mut device, mut name, mut capability) = (0, 0, [0u8; 256], [0; 2]);
        let (mut context, mut stream, mut free, mut total) = (null_mut(), null_mut(), 0, 0);
        // SAFETY: the library is present before anything in it is called, and new enough before
        // any recent function is. Every pointer is to a local of the type that the call fills.
        unsafe {
            if !sys::is_culib_present() {
                return unusable(NO_DRIVER.into());
            }
            check(sys::cuDriverGetVersion(&mut version))?;
        }
        let driver = format!("{}.{}", version / 1000, version % 1000 / 10);
        if version < OLDEST_DRIVER {
            return unusable(format!(
                "the NVIDIA driver runs CUDA {driver}, and 12.4 is needed. Update it to 550 or later"
            ));
        }
        // SAFETY: as above.
        unsafe {
            check(sys::cuInit(0))?;
            check(sys::cuDeviceGet(&mut device, 0))?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            let [major, minor] = &mut capability;
            check(sys::cuDeviceGetAttribute(
                major,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                device,
            ))?;
            check(sys::cuDeviceGetAttribute(
                minor,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                device,
            ))?;
        }
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let compute_capability = format!("{}.{}", capability[0], capability[1]);
        if capability < OLDEST_CAPABILITY {
            return unusable(format!(
                "the {name} has compute capability {compute_capability}, and 7.5 is needed"
            ));
        }
        // SAFETY: as above.
        unsafe {
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            check(sys::cuStreamCreate(
                &mut stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
            ))?;
            check(sys::cuMemGetInfo_v2(&mut free, &mut total))?;
        }
        let (vram_free_bytes, vram_total_bytes) = (free as u64, total as u64);
        Ok(Self {
            info: GpuInfo { name, driver, compute_capability, vram_free_bytes, vram_total_bytes },
            device,
            context,
            module: null_mut(),
            stream,
            functions: HashMap::new(),
            graphs: Vec::new(),
        })
    }

    fn call(&self, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.context) }).and_then(|()| check(call()))
    }

    /// Zeroed memory.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the first call fills a local, and the second covers what the first allocated.
        unsafe {
            self.call(|| sys::cuMemAlloc_v2(&mut address, bytes.max(1)))?;
            self.call(|| sys::cuMemsetD8Async(address, 0, bytes, self.stream))?;
        }
        Ok(address)
    }

    pub fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the driver checks the address, and nothing on the stream still uses it.
        self.wait().and(self.call(|| unsafe { sys::cuMemFree_v2(address) }))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver has staged pageable memory by the time that it returns.
        self.call(|| unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.stream)
        })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the copy has ended before `bytes` is given back.
        self.call(|| unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), self.stream)
        })
        .and(self.wait())
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.call(|| unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    /// The driver compiles the PTX on first use, which a mere look at the GPU should not pay for.
    fn function(&mut self, name: &'static str) -> Result<sys::CUfunction> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        let (mut module, mut function) = (self.module, null_mut());
        let symbol = CString::new(name).unwrap_or_default();
        // SAFETY: both strings end in a zero, and the calls fill locals.
        unsafe {
            if module.is_null() {
                self.call(|| sys::cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
                self.module = module;
            }
            self.call(|| sys::cuModuleGetFunction(&mut function, module, symbol.as_ptr()))?;
        }
        Ok(*self.functions.entry(name).or_insert(function))
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (function, mut bytes) = (self.function(launch.kernel)?, launch.arguments().len());
        // The list is: "a buffer follows", the buffer, "its size follows", the size, "end".
        let key = std::ptr::without_provenance_mut::<c_void>;
        let arguments = launch.arguments().as_ptr().cast_mut().cast();
        let mut extra = [key(1), arguments, key(2), (&raw mut bytes).cast(), key(0)];
        let Launch { blocks, threads, .. } = *launch;
        // SAFETY: the driver copies the arguments. A kernel can touch device memory only.
        self.call(|| unsafe {
            sys::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.stream,
                null_mut(),
                extra.as_mut_ptr(),
            )
        })
    }

    /// Captures launches that have run before, and returns the number to replay them by.
    pub fn record(&mut self, launches: &[Launch]) -> Result<usize> {
        let (mut graph, mut runnable) = (null_mut(), null_mut());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: capture is ended on every path, and the calls fill locals.
        unsafe {
            self.call(|| sys::cuStreamBeginCapture_v2(self.stream, mode))?;
            let captured = launches.iter().try_for_each(|launch| self.launch(launch));
            captured.and(self.call(|| sys::cuStreamEndCapture(self.stream, &mut graph)))?;
            let made = self.call(|| sys::cuGraphInstantiateWithFlags(&mut runnable, graph, 0));
            made.and(self.call(|| sys::cuGraphDestroy(graph)))?;
        }
        self.graphs.push(runnable);
        Ok(self.graphs.len() - 1)
    }

    pub fn replay(&self, graph: usize) -> Result<()> {
        // SAFETY: a graph lives as long as it is in the list.
        self.call(|| unsafe { sys::cuGraphLaunch(self.graphs[graph], self.stream) })
    }

    pub fn forget_graphs(&mut self) -> Result<()> {
        // SAFETY: each graph leaves the list, and the driver lets a running one finish first.
        let destroy = |graph| unsafe { sys::cuGraphExecDestroy(graph) };
        std::mem::take(&mut self.graphs)
            .into_iter()
            .try_for_each(|graph| self.call(|| destroy(graph)))
    }
}

/// A failure here has nobody to hear of it, and the context's release frees everything anyway.
impl Drop for Driver {
    fn drop(&mut self) {
        self.wait().and(self.forget_graphs()).ok();
        // SAFETY: nothing uses these handles afterwards.
        unsafe {
            if !self.module.is_null() {
                sys::cuModuleUnload(self.module);
            }
            sys::cuStreamDestroy_v2(self.stream);
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
