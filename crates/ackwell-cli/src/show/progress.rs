use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

/// A progress bar on standard error, if that is a terminal. Dropping it clears the bar.
pub struct Progress(ProgressBar);

impl Progress {
    /// With no `total`, it shows only the position.
    pub fn new(label: &'static str, total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => {
                (ProgressBar::new(total), "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left")
            }
            None => (ProgressBar::no_length(), "{msg} {human_pos}"),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        Self(bar.with_message(label))
    }

    /// Returns a function that sets the position.
    pub fn get_position_setter(&self) -> impl Fn(u64) + Send + Sync + use<> {
        let bar = self.0.clone();
        move |position| bar.set_position(position)
    }

    /// Makes Ctrl-C an error, so that the command can report its progress.
    pub async fn run_until_interrupted<T>(
        &self,
        operation: impl Future<Output = ackwell::Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c() => bail!("it was interrupted."),
            result = operation => Ok(result?),
        }
    }

    /// Clears the bar, and returns its position.
    pub fn finish(self) -> u64 {
        self.0.position()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
