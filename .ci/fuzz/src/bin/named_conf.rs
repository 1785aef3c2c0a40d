//! Any named.conf gives TOML or an error.
#![no_main]

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::named_conf(), |input: &[u8]| {
    zonecast_fuzz::import_config(input, |path| import::bind(path).ok());
});
