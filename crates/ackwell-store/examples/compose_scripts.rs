//! Writes each script as Redis receives it into the directory that the argument names, for a linter.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ackwell_store::compose_script;
use ackwell_store::operations::external::publish_script;

fn main() -> io::Result<()> {
    let output_directory = env::args_os().nth(1).map(PathBuf::from);
    let output_directory = output_directory.ok_or(io::Error::other("expected a directory"))?;
    fs::write(output_directory.join("external-publish.lua"), publish_script())?;
    for area in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("lua"))? {
        let area = area?;
        if area.file_name() == "lib" || area.file_name() == "external" {
            continue;
        }
        for file in fs::read_dir(area.path())? {
            let file = file?;
            let name = format!("{}-{}", area.file_name().display(), file.file_name().display());
            let script = compose_script(&fs::read_to_string(file.path())?);
            fs::write(output_directory.join(name), script.source)?;
        }
    }
    Ok(())
}
