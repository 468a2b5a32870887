//! The query string of a list request.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    isospin_fuzz::list(data);
});
