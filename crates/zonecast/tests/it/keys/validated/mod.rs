//! Rollovers and takeovers, with a real secondary and a real parent, while Unbound validates.
//!
//! ```text
//! signer <-- proxy, which is cut <-- secondary
//! Unbound --> proxy --> signer or secondary, at random
//!         --> parent <-- registrar, which follows the CDS or `ds-command`
//! ```

mod registrar;
mod resolver;
mod rollovers;
mod site;
mod takeovers;

use std::thread;

use testkit::isolate;

/// Of every record, in the zone and in its parent.
const TTL: u32 = 2;
/// Unbound rounds a TTL up, and an answer may be on its way when a wait begins.
const PROPAGATION_DELAY: u32 = 2;

/// The cases mostly wait, so they run at once, however few the cores are.
fn side_by_side(cases: &[(&str, fn())]) {
    isolate();
    let start = |&(name, case): &(&str, fn())| {
        thread::Builder::new().name(name.into()).spawn(case).expect("cannot start a thread")
    };
    let threads = Vec::from_iter(cases.iter().map(start));
    let results = threads.into_iter().zip(cases).map(|(thread, case)| (thread.join(), case.0));
    let failed = Vec::from_iter(results.filter(|it| it.0.is_err()).map(|it| it.1));
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}
