//! Any nsd.conf gives TOML or an error.
#![no_main]

use std::fs;

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::nsd_conf(), |input: &[u8]| {
    // The fuzzer is to read its own input, and not the machine's files.
    let names_a_file = |option: &[u8]| input.windows(option.len()).any(|text| text == option);
    if names_a_file(b"include:") || names_a_file(b"zonelistfile:") {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, [b"server: zonelistfile: \"\"\n", input].concat()).unwrap();
    if let Ok(imported) = import::nsd(file.path()) {
        imported.toml.parse::<toml::Table>().expect("the result is TOML");
    }
});
