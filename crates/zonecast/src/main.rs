use std::process::ExitCode;

fn main() -> ExitCode {
    zonecast::run().map_or_else(|error| zonecast::terminal::fail(&error), |()| ExitCode::SUCCESS)
}
