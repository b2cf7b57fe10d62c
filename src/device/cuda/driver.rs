//! The calls into NVIDIA's driver, which is loaded at run time. All of CUDA's `unsafe` is here.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use serde::Serialize;

use super::api::{Api, Handle, Status};
use super::launch::Launch;
use crate::base::error::{Error, Result};

pub const PTX: &str = concat!(include_str!("kernels/kernels.ptx"), "\0");
/// The CUDA version of the compiler that made the PTX, as the driver counts them.
const OLDEST_DRIVER: i32 = 12_040;
const OLDEST_CAPABILITY: [i32; 2] = [7, 5];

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
    api: Api,
    device: i32,
    context: Handle,
    module: Handle,
    stream: Handle,
    functions: HashMap<&'static str, Handle>,
    graphs: Vec<Handle>,
    /// They mark the start and the end of what is timed.
    events: [Handle; 2],
}

// SAFETY: handles belong to the context, not to a thread, and `call` makes the context current.
unsafe impl Send for Driver {}

impl Driver {
    pub fn open() -> Result<Self> {
        let api = Api::load()?;
        let unusable = |problem: String| Err(Error::Gpu(problem));
        let (mut version, mut device, mut name, mut capability) = (0, 0, [0u8; 256], [0; 2]);
        let mut events = [null_mut(); 2];
        let (mut context, mut stream, mut free, mut total) = (null_mut(), null_mut(), 0, 0);
        // SAFETY: every pointer here is to a local of the type that the call fills.
        unsafe { (api.cuDriverGetVersion)(&mut version) }.check()?;
        let driver = format!("{}.{}", version / 1000, version % 1000 / 10);
        if version < OLDEST_DRIVER {
            return unusable(format!(
                "the NVIDIA driver runs CUDA {driver}, and 12.4 is needed. Update it to 550 or later"
            ));
        }
        // SAFETY: as above.
        unsafe {
            (api.cuInit)(0).check()?;
            (api.cuDeviceGet)(&mut device, 0).check()?;
            (api.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as i32, device).check()?;
            let [major, minor] = &mut capability;
            (api.cuDeviceGetAttribute)(
                major,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as u32,
                device,
            )
            .check()?;
            (api.cuDeviceGetAttribute)(
                minor,
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as u32,
                device,
            )
            .check()?;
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
            (api.cuDevicePrimaryCtxRetain)(&mut context, device).check()?;
            (api.cuCtxSetCurrent)(context).check()?;
            (api.cuStreamCreate)(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
                .check()?;
            events.iter_mut().try_for_each(|event| (api.cuEventCreate)(event, 0).check())?;
            (api.cuMemGetInfo_v2)(&mut free, &mut total).check()?;
        }
        let (vram_free_bytes, vram_total_bytes) = (free as u64, total as u64);
        Ok(Self {
            info: GpuInfo { name, driver, compute_capability, vram_free_bytes, vram_total_bytes },
            api,
            events,
            device,
            context,
            module: null_mut(),
            stream,
            functions: HashMap::new(),
            graphs: Vec::new(),
        })
    }

    fn call(&self, call: impl FnOnce() -> Status) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { (self.api.cuCtxSetCurrent)(self.context) }.check().and_then(|()| call().check())
    }

    /// Zeroed memory.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the first call fills a local, and the second covers what the first allocated.
        unsafe {
            self.call(|| (self.api.cuMemAlloc_v2)(&mut address, bytes.max(1)))?;
            self.call(|| (self.api.cuMemsetD8Async)(address, 0, bytes, self.stream))?;
        }
        Ok(address)
    }

    pub fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the driver checks the address, and nothing on the stream still uses it.
        self.wait().and(self.call(|| unsafe { (self.api.cuMemFree_v2)(address) }))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver has staged pageable memory by the time that it returns.
        self.call(|| unsafe {
            (self.api.cuMemcpyHtoDAsync_v2)(
                address,
                bytes.as_ptr().cast(),
                bytes.len(),
                self.stream,
            )
        })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the copy has ended before `bytes` is given back.
        self.call(|| unsafe {
            (self.api.cuMemcpyDtoHAsync_v2)(
                bytes.as_mut_ptr().cast(),
                address,
                bytes.len(),
                self.stream,
            )
        })
        .and(self.wait())
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.call(|| unsafe { (self.api.cuStreamSynchronize)(self.stream) })
    }

    /// `event` is 0 for the start of what is timed, and 1 for its end.
    pub fn mark(&self, event: usize) -> Result<()> {
        // SAFETY: the event and the stream live as long as `self`.
        self.call(|| unsafe { (self.api.cuEventRecord)(self.events[event], self.stream) })
    }

    /// By the GPU's own clock, between the two marks.
    pub fn marked_seconds(&self) -> Result<f64> {
        let mut milliseconds = 0.0;
        self.wait()?;
        // SAFETY: as above, and the call fills a local.
        self.call(|| unsafe {
            (self.api.cuEventElapsedTime)(&mut milliseconds, self.events[0], self.events[1])
        })?;
        Ok(f64::from(milliseconds) / 1e3)
    }

    /// The driver compiles the PTX on first use, which a mere look at the GPU should not pay for.
    fn function(&mut self, name: &'static str) -> Result<Handle> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        let (mut module, mut function) = (self.module, null_mut());
        let symbol = CString::new(name).unwrap_or_default();
        // SAFETY: both strings end in a zero, and the calls fill locals.
        unsafe {
            if module.is_null() {
                self.call(|| (self.api.cuModuleLoadData)(&mut module, PTX.as_ptr().cast()))?;
                self.module = module;
            }
            self.call(|| (self.api.cuModuleGetFunction)(&mut function, module, symbol.as_ptr()))?;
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
            (self.api.cuLaunchKernel)(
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
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as u32;
        // SAFETY: capture is ended on every path, and the calls fill locals.
        unsafe {
            self.call(|| (self.api.cuStreamBeginCapture_v2)(self.stream, mode))?;
            let captured = launches.iter().try_for_each(|launch| self.launch(launch));
            captured.and(self.call(|| (self.api.cuStreamEndCapture)(self.stream, &mut graph)))?;
            let made =
                self.call(|| (self.api.cuGraphInstantiateWithFlags)(&mut runnable, graph, 0));
            made.and(self.call(|| (self.api.cuGraphDestroy)(graph)))?;
        }
        self.graphs.push(runnable);
        Ok(self.graphs.len() - 1)
    }

    pub fn replay(&self, graph: usize) -> Result<()> {
        // SAFETY: a graph lives as long as it is in the list.
        self.call(|| unsafe { (self.api.cuGraphLaunch)(self.graphs[graph], self.stream) })
    }

    pub fn forget_graphs(&mut self) -> Result<()> {
        let graphs = std::mem::take(&mut self.graphs);
        // SAFETY: each graph has left the list, and the driver lets a running one finish first.
        let destroy = |graph| self.call(|| unsafe { (self.api.cuGraphExecDestroy)(graph) });
        graphs.into_iter().try_for_each(destroy)
    }
}

/// A failure here has nobody to hear of it, and the context's release frees everything anyway.
impl Drop for Driver {
    fn drop(&mut self) {
        self.wait().and(self.forget_graphs()).ok();
        // SAFETY: nothing uses these handles afterwards.
        unsafe {
            if !self.module.is_null() {
                _ = (self.api.cuModuleUnload)(self.module);
            }
            _ = self.events.map(|event| (self.api.cuEventDestroy_v2)(event));
            _ = (self.api.cuStreamDestroy_v2)(self.stream);
            _ = (self.api.cuDevicePrimaryCtxRelease_v2)(self.device);
        }
    }
}
