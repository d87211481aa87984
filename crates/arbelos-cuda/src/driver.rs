//! The CUDA driver, and the GPU.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use arbelos_ir::{Error, ErrorKind, Poll, Result, fail};

pub(crate) type Handle = *mut c_void;

const OUT_OF_MEMORY: c_int = 2;
const NOT_READY: c_int = 600;
const CAPABILITY: [c_int; 2] = [75, 76];
const DEFAULT_PATH: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

crate::library!(Driver {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxSynchronize();
    cuStreamQuery(Handle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemcpyHtoD_v2(u64, *const u8, usize);
    cuMemcpyDtoH_v2(*mut u8, u64, usize);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle);
    cuGetErrorString(c_int, *mut *const c_char);
});

pub(crate) struct Device {
    driver: Driver,
    context: usize,
    /// The process that opened it. A forked one cannot use it.
    process: u32,
    /// The major version of CUDA that the driver has.
    pub cuda: c_int,
    /// Such as 90.
    pub architecture: c_int,
    /// Its memory.
    pub bytes: usize,
}

impl Driver {
    fn check(&self, action: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut text = c"an unknown error".as_ptr();
        // SAFETY: the driver gives a static string, or null.
        let text = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        let advice = match code {
            OUT_OF_MEMORY => "\nFree other arrays on the GPU, or use a smaller batch.",
            _ => "",
        };
        fail!(Device, "CUDA could not {action}: {} ({code}){advice}", text.to_string_lossy())
    }
}

impl Device {
    fn open() -> Result<Device> {
        let path = std::env::var_os("ARBELOS_CUDA_DRIVER").unwrap_or(DEFAULT_PATH.into());
        let driver = Driver::open(&path).map_err(|cause| {
            let message = format!("there is no CUDA driver at {}: {cause}.\nInstall NVIDIA's driver for CUDA 12 or later, or use device=\"cpu\".", path.display());
            Error::new(ErrorKind::Device, message)
        })?;
        let (mut version, mut device, mut capability, mut context) = (0, 0, [0; 2], null_mut());
        let mut bytes = 0;
        let check = |code| driver.check("open a GPU", code);
        // SAFETY: each pointer is to a live value of the type that the function writes.
        unsafe {
            check((driver.cuInit)(0))?;
            check((driver.cuDriverGetVersion)(&mut version))?;
            check((driver.cuDeviceGet)(&mut device, 0))?;
            for (value, attribute) in capability.iter_mut().zip(CAPABILITY) {
                check((driver.cuDeviceGetAttribute)(value, attribute, device))?;
            }
            check((driver.cuDeviceTotalMem_v2)(&mut bytes, device))?;
            check((driver.cuDevicePrimaryCtxRetain)(&mut context, device))?;
        }
        let (cuda, architecture) = (version / 1000, 10 * capability[0] + capability[1]);
        if cuda < 12 || architecture < 60 {
            fail!(
                Device,
                "this takes CUDA 12 and compute capability 60, but there are {cuda} and {architecture}.\nUpgrade NVIDIA's driver, or the GPU."
            );
        }
        let (context, process) = (context as usize, std::process::id());
        Ok(Device { driver, context, process, cuda, architecture, bytes })
    }

    pub fn get() -> Result<&'static Device> {
        static DEVICE: OnceLock<Result<Device>> = OnceLock::new();
        let device = DEVICE.get_or_init(Device::open).as_ref().map_err(Error::clone)?;
        if device.process != std::process::id() {
            fail!(
                Device,
                "CUDA cannot be used after a fork.\nStart workers by the method \"spawn\"."
            );
        }
        Ok(device)
    }

    /// What `call` returns with the GPU's context current. The thread then has its own again.
    pub fn code(&self, call: impl FnOnce(&Driver) -> c_int) -> c_int {
        // SAFETY: the context is retained for good, and what is pushed is popped.
        unsafe {
            let pushed = (self.driver.cuCtxPushCurrent_v2)(self.context as Handle);
            if pushed != 0 {
                return pushed;
            }
            let code = call(&self.driver);
            (self.driver.cuCtxPopCurrent_v2)(&mut null_mut());
            code
        }
    }

    pub fn call(&self, action: &str, call: impl FnOnce(&Driver) -> c_int) -> Result<()> {
        self.driver.check(action, self.code(call))
    }
}

/// Waits for all that has been launched. If `poll` fails, that still runs to its end.
pub(crate) fn synchronise(poll: Poll) -> Result<()> {
    let device = Device::get()?;
    for attempt in 0u64.. {
        // SAFETY: null is the default stream.
        match device.code(|driver| unsafe { (driver.cuStreamQuery)(null_mut()) }) {
            NOT_READY => poll()?,
            code => return device.driver.check("run a kernel", code),
        }
        if attempt > 100_000 {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    }
    Ok(())
}
