//! NVRTC.

use std::ffi::{CString, OsString, c_char, c_int};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock};

use arbelos_ir::archive::Cache;
use arbelos_ir::sync::{get_or_make, lock};
use arbelos_ir::{Error, ErrorKind, Result, fail};

use crate::driver::{Device, Handle};

/// Arithmetic stays as written, and functions need no `__device__`.
const OPTIONS: [&str; 5] = [
    "--fmad=false",
    "--device-int128",
    "--std=c++17",
    "--device-as-default-execution-space",
    "--disable-warnings",
];

crate::library!(Nvrtc {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcCompileProgram(Handle, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(Handle, *mut usize);
    nvrtcGetProgramLog(Handle, *mut u8);
    nvrtcGetCUBINSize(Handle, *mut usize);
    nvrtcGetCUBIN(Handle, *mut u8);
    nvrtcDestroyProgram(*mut Handle);
});

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Has NVRTC looked for in these folders, before the system's.
pub fn search_in(folders: Vec<PathBuf>) {
    *lock(&FOLDERS) = folders;
}

pub(crate) struct Compiler {
    nvrtc: Nvrtc,
    version: [c_int; 2],
    options: Vec<String>,
}

/// The newest first, of those whose code the driver can load. NVRTC 13 starts at compute capability 7.5.
fn candidates(device: &Device) -> Vec<OsString> {
    if let Some(path) = std::env::var_os("ARBELOS_NVRTC").filter(|path| !path.is_empty()) {
        return vec![path];
    }
    let mut all = Vec::new();
    for major in (12..=if device.architecture < 75 { 12 } else { device.cuda }).rev() {
        let name = if cfg!(windows) {
            format!("nvrtc64_{major}0_0.dll")
        } else {
            format!("libnvrtc.so.{major}")
        };
        all.extend(lock(&FOLDERS).iter().map(|folder| folder.join(&name).into()));
        all.push(name.into());
    }
    all
}

impl Compiler {
    pub fn get() -> Result<&'static Compiler> {
        static COMPILER: OnceLock<Compiler> = OnceLock::new();
        let device = Device::get()?;
        get_or_make(&COMPILER, || Compiler::open(device))
    }

    fn open(device: &Device) -> Result<Compiler> {
        let Some(nvrtc) = candidates(device).iter().find_map(|path| Nvrtc::open(path).ok()) else {
            fail!(
                Device,
                "there is no NVRTC for CUDA {} to compile kernels with.\nRun `pip install \"arbelos[cuda]\"`, or set ARBELOS_NVRTC to the library's path.",
                device.cuda
            );
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) };
        let options = OPTIONS
            .map(String::from)
            .into_iter()
            .chain([format!("--gpu-architecture=sm_{}", device.architecture)]);
        Ok(Compiler { nvrtc, version: [major, minor], options: options.collect() })
    }

    /// Machine code for the GPU, from the disk if it has been compiled before.
    pub fn image(&self, source: &str) -> Result<Vec<u8>> {
        let key = format!("{:?} {:?}\n{source}", self.version, self.options);
        match Cache::default_root().map(|root| Cache::new(&root, "kernels")) {
            Some(cache) => cache.get_or_make(key.as_bytes(), || self.compile(source)),
            None => self.compile(source),
        }
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let text = |text: &str| {
            CString::new(text).map_err(|cause| Error::new(ErrorKind::Device, cause.to_string()))
        };
        let (nvrtc, source) = (&self.nvrtc, text(source)?);
        let options: Vec<CString> =
            self.options.iter().map(|option| text(option)).collect::<Result<_>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, mut len) = (null_mut(), 0);
        // SAFETY: the strings outlive the calls, and each buffer has the size that was asked for.
        let (code, bytes) = unsafe {
            let created = (nvrtc.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"arbelos.cu".as_ptr(),
                0,
                null(),
                null(),
            );
            if created != 0 {
                fail!(Device, "NVRTC could not start, with the error {created}");
            }
            let code =
                (nvrtc.nvrtcCompileProgram)(program, pointers.len() as c_int, pointers.as_ptr());
            let (size, read) = match code {
                0 => (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
                _ => (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog),
            };
            size(program, &mut len);
            let mut bytes = vec![0; len];
            let is_read = read(program, bytes.as_mut_ptr());
            (nvrtc.nvrtcDestroyProgram)(&mut program);
            (code.max(is_read), bytes)
        };
        if code != 0 {
            let ([major, minor], log) = (self.version, String::from_utf8_lossy(&bytes));
            fail!(
                Device,
                "NVRTC {major}.{minor} could not compile a kernel: {:.2000}\nIf it does not know the GPU, upgrade it.",
                log.trim_end_matches('\0')
            );
        }
        Ok(bytes)
    }
}
