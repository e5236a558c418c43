//! Runs a row in interleaved rounds, with separate servers for each variant.

use std::iter;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::deployment::{Address, Deployment};
use crate::load::Load;
use crate::row::{Row, Variant};
use crate::run::{Run, run_isolated};
use crate::sets;

/// For each variant, for each metric, a value from each round.
pub type Samples = Vec<Vec<Vec<f64>>>;

/// One run, in a form that another build of this program can execute.
#[derive(Serialize, Deserialize)]
struct RunRequest {
    row_name: String,
    variant_index: usize,
    address: Address,
    load: Load,
    is_fresh: bool,
}

pub fn run_rounds(row: &Row, round_count: usize, runtime: &Runtime) -> Result<Samples> {
    let start = |variant: &Variant| runtime.block_on(Deployment::start(variant.load.layout));
    let deployments = row.variants.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut samples = vec![vec![Vec::new(); row.metrics.len()]; deployments.len()];
    let round_count = if row.is_single_round { 1 } else { round_count };
    for round in 0..round_count {
        // Rotate the order, so that no variant always runs first.
        for position in (0..deployments.len()).map(|offset| (round + offset) % deployments.len()) {
            let variant = &row.variants[position];
            let request = RunRequest {
                row_name: row.name.clone(),
                variant_index: variant.index,
                address: deployments[position].address.clone(),
                load: variant.load,
                is_fresh: round == 0 || !row.keeps_data,
            };
            let values = match &variant.program {
                Some(program) => run_in_subprocess(program, &request),
                None => run_variant(variant, request),
            };
            let label = format!("{}, round {}, {}", row.name, round + 1, variant.label);
            let values = values.with_context(|| label.clone())?;
            let formatted: Vec<_> = iter::zip(&row.metrics, &values)
                .map(|(metric, value)| metric.unit.format(*value))
                .collect();
            eprintln!("{label}: {}", formatted.join(", "));
            for (sample, value) in iter::zip(&mut samples[position], values) {
                sample.push(value);
            }
        }
    }
    Ok(samples)
}

fn run_variant(variant: &Variant, request: RunRequest) -> Result<Vec<f64>> {
    let Variant { backend, measurement, .. } = variant.clone();
    let RunRequest { address, load, is_fresh, .. } = request;
    run_isolated(async move {
        let run = Run { is_fresh, ..Run::new(address, backend, load).await? };
        if is_fresh {
            run.inspector.flush().await?;
        }
        measurement(run).await
    })
}

fn run_in_subprocess(program: &Path, request: &RunRequest) -> Result<Vec<f64>> {
    let output = Command::new(program).arg("run").arg(serde_json::to_string(request)?).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the subprocess exited with {}: {stderr}", output.status);
    // JSON writes the infinite duration of a timeout as null.
    let values: Vec<Option<f64>> = serde_json::from_slice(&output.stdout)?;
    Ok(values.into_iter().map(|value| value.unwrap_or(f64::INFINITY)).collect())
}

/// The entry point of the process that [`run_in_subprocess`] spawns.
pub fn serve_run_request(request: &str) -> Result<()> {
    let request: RunRequest = serde_json::from_str(request)?;
    let mut rows = sets::all().into_iter().flat_map(|set| set.rows);
    let row = rows.find(|row| row.name == request.row_name);
    let row = row.with_context(|| format!("no row is named {:?}", request.row_name))?;
    let variant = row.variants.get(request.variant_index).context("unknown variant index")?;
    println!("{}", serde_json::to_string(&run_variant(variant, request)?)?);
    Ok(())
}
