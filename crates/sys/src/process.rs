//! The process's user, and waking its threads.

use std::ffi::CString;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::{io, mem, ptr};

use crate::check;

/// An entry of the system's user database.
pub struct User {
    name: CString,
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub fn named(name: &str) -> io::Result<Option<Self>> {
        let name = CString::new(name)?;
        let mut strings = vec![0; 1 << 16];
        // SAFETY: `passwd` is plain C data, for which all zeros is a value.
        let mut entry: libc::passwd = unsafe { mem::zeroed() };
        let mut found = ptr::null_mut();
        // SAFETY: the name ends in a zero, and `strings` has the length given.
        let error = unsafe {
            let (start, len) = (strings.as_mut_ptr(), strings.len());
            libc::getpwnam_r(name.as_ptr(), &mut entry, start, len, &mut found)
        };
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        Ok((!found.is_null()).then_some(Self { name, uid: entry.pw_uid, gid: entry.pw_gid }))
    }

    /// Makes every thread this user, with its groups, with no way back.
    pub fn assume(&self) -> io::Result<()> {
        // SAFETY: the name ends in a zero; the other arguments are numbers.
        unsafe {
            check(libc::initgroups(self.name.as_ptr(), self.gid))?;
            check(libc::setresgid(self.gid, self.gid, self.gid))?;
            check(libc::setresuid(self.uid, self.uid, self.uid))
        }
    }
}

/// Makes a system call in which `thread` now waits fail with `Interrupted`. So a thread can wait
/// in `recvmmsg` with no timer and no second descriptor, and still be stopped.
pub fn interrupt<T>(thread: &JoinHandle<T>) {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: all zeros is an action without flags, so without SA_RESTART. The handler does
    // nothing, and the handle keeps the thread's id valid.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = do_nothing as extern "C" fn(libc::c_int) as libc::sighandler_t;
        libc::sigaction(libc::SIGURG, &action, ptr::null_mut());
        libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGURG);
    }
}

/// Whether the process ignores this signal, as a shell's background job does SIGINT.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
