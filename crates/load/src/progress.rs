//! Progress bars.

use std::fmt::Write;
use std::time::Duration;

use budget::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

/// A bar for `total` steps. It shows on a terminal only, and goes when dropped.
pub fn progress(message: &'static str, total: u64) -> ProgressBar {
    let style = style("{msg} {wide_bar} {percent}% {elapsed}");
    start(ProgressBar::new(total).with_message(message), style)
}

/// The same for work in phases, whose `progress` is asked for at each redraw.
pub fn phases(
    progress: impl Fn() -> Option<Progress> + Clone + Send + Sync + 'static,
) -> ProgressBar {
    let phase = move |_: &ProgressState, out: &mut dyn Write| {
        _ = progress().map(|progress| write!(out, "{progress} "));
    };
    start(
        ProgressBar::new_spinner(),
        style("{spinner} {msg}{phase}{elapsed}").with_key("phase", phase),
    )
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid")
}

fn start(bar: ProgressBar, style: ProgressStyle) -> ProgressBar {
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
