//! Any knot.conf gives TOML or an error.
#![no_main]

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::knot_conf(), |input: &[u8]| {
    zonecast_fuzz::import_config(input, |path| import::knot(path).ok());
});
