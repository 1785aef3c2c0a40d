//! `cargo bench -p zonecast-benches`, which docs/benchmarks.md describes.

fn main() -> anyhow::Result<()> {
    zonecast_benches::run()
}
