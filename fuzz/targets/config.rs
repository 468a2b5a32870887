//! A configuration file: its syntax, substitution, every option's type, and the checks across options.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    // These options name files to read, and the fuzzer is not to wander about the machine.
    if !["policy", "read_default"].iter().any(|word| text.to_lowercase().contains(word)) {
        isospin_fuzz::configure(text);
    }
});
