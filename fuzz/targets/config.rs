//! A configuration file: its syntax, substitution, every option's type, and the checks across options.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The policy options name files to read, and the fuzzer is not to wander about the machine.
    if !text.to_lowercase().contains("policy") {
        isospin_fuzz::configure(text);
    }
});
