//! The programs have neither symbols nor unwind tables, so a backtrace could show nothing. With this in place of the unwinder's
//! function, the optimizer drops the 170 KB of the standard library that would read debug information. A panic still prints its
//! message and its place.

use std::ffi::{c_int, c_void};

const END_OF_STACK: c_int = 5;

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_for_each_frame: *const c_void, _argument: *mut c_void) -> c_int {
    END_OF_STACK
}
