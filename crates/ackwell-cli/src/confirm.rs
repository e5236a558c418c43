use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail, ensure};

use crate::show::escape_text;

/// The options of a command that deletes data.
#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Print what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Confirm {
    pub fn is_interactive(&self) -> bool {
        !self.yes
    }

    /// Fails unless the user agrees. `action` completes the sentence "This will ...".
    pub fn require_consent(&self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(
                "This would {action}, and standard input is not a terminal. Add --yes to confirm."
            );
        }
        write!(io::stderr(), "This will {}. Continue? [y/N] ", escape_text(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let is_confirmed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(is_confirmed, "Cancelled. Nothing was changed.");
        Ok(())
    }
}
