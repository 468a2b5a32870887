//! The name by which Nova knows this machine.

use std::{
    ffi::{CStr, CString},
    mem, ptr,
};

use nix::libc;

/// The name that libvirt gives the hypervisor, and so the name of its resource provider. May wait for DNS.
pub(crate) fn hypervisor() -> String {
    qualified(nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(), canonical)
}

/// A name without a domain gives way to its canonical form, unless that is the loopback's.
fn qualified(name: String, canonical: impl FnOnce(&str) -> Option<String>) -> String {
    let is_loopback = |name: &str| name.starts_with("localhost");
    if name.contains('.') || is_loopback(&name) {
        return name;
    }
    canonical(&name).filter(|found| !is_loopback(found)).unwrap_or(name)
}

fn canonical(name: &str) -> Option<String> {
    let name = CString::new(name).ok()?;
    let mut list: *mut libc::addrinfo = ptr::null_mut();
    // SAFETY: zero is valid for every field of the hints. On success `list` has an entry, whose name is null or a C
    // string, and is copied before the list is freed.
    unsafe {
        let hints = libc::addrinfo { ai_flags: libc::AI_CANONNAME, ..mem::zeroed() };
        if libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut list) != 0 {
            return None;
        }
        let text = (*list).ai_canonname;
        let found = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::freeaddrinfo(list);
        found
    }
}
