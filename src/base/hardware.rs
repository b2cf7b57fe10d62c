//! What this machine offers, within the limits of its container.

use sysinfo::{CpuRefreshKind, System};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub total: u64,
    /// File cache counts as free, since the system gives it up on demand.
    pub free: u64,
}

/// The standard library counts both CPU affinity and the cgroup quota.
pub fn usable_cores() -> usize {
    let all = std::thread::available_parallelism().map_or(1, usize::from);
    performance_cores().map_or(all, |fast| fast.clamp(1, all))
}

/// Every job of a step waits for its last task, and an efficiency core takes far longer over one.
#[cfg(target_os = "macos")]
fn performance_cores() -> Option<usize> {
    use std::ffi::{c_char, c_int, c_void};
    unsafe extern "C" {
        fn sysctlbyname(
            name: *const c_char,
            old: *mut c_void,
            length: *mut usize,
            new: *mut c_void,
            new_length: usize,
        ) -> c_int;
    }
    let (mut count, mut length): (c_int, usize) = (0, size_of::<c_int>());
    let name = c"hw.perflevel0.logicalcpu".as_ptr();
    // SAFETY: the name ends in a zero, and the call writes at most `length` bytes to `count`.
    let status = unsafe {
        sysctlbyname(name, (&raw mut count).cast(), &mut length, std::ptr::null_mut(), 0)
    };
    usize::try_from(count).ok().filter(|_| status == 0)
}

#[cfg(not(target_os = "macos"))]
fn performance_cores() -> Option<usize> {
    None
}

pub fn memory() -> Memory {
    let mut system = System::new();
    system.refresh_memory();
    let host = Memory { total: system.total_memory(), free: system.available_memory() };
    system.cgroup_limits().map_or(host, |group| host.within(group.total_memory, group.rss))
}

impl Memory {
    /// A cgroup's own figure for free memory counts its file cache as used, so it is not taken.
    fn within(self, limit: u64, anonymous: u64) -> Self {
        Self { total: self.total.min(limit), free: self.free.min(limit.saturating_sub(anonymous)) }
    }
}

pub fn processor_name() -> String {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.cpus().first().map_or_else(String::new, |cpu| cpu.brand().trim().to_owned())
}

pub fn platform() -> String {
    let system = System::long_os_version().unwrap_or_else(|| std::env::consts::OS.into());
    format!("{system}, {}", std::env::consts::ARCH)
}

pub fn describe_size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{:.0} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

#[test]
fn a_cgroup_limit_is_honoured_and_its_file_cache_is_free() {
    let host = Memory { total: 64_000, free: 50_000 };
    assert_eq!(host.within(4_000, 500), Memory { total: 4_000, free: 3_500 });
    assert_eq!(host.within(u64::MAX, 500), host);
}
