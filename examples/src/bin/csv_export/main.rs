//! An axum service whose CSV export shows progress, can be cancelled, survives a SIGKILL and returns
//! its URL. It needs a running Redis.
//!
//! ```sh
//! cargo run -p ackwell-examples --bin csv_export -- 127.0.0.1:3000 exports
//! curl -X POST 'localhost:3000/exports?row_count=100000'   # Prints the export's id
//! curl localhost:3000/exports/<id>                         # Its state and progress
//! curl localhost:3000/exports/<id>/url                     # Waits for its URL
//! curl -X DELETE localhost:3000/exports/<id>               # Cancels it
//! ```

mod export;

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ackwell::JobStatus;
use ackwell::prelude::*;
use anyhow::Context as _;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use export::{ExportCsv, Exporter, get_file_path};
use tokio::net::TcpListener;

type Response<T> = Result<T, (StatusCode, String)>;

#[derive(Clone)]
struct Service {
    client: Client,
    output_directory: Arc<FilePath>,
}

async fn start_export(
    State(service): State<Service>,
    Query(export): Query<ExportCsv>,
) -> Response<String> {
    Ok(service.client.publish(&export).await.map_err(to_response)?.id().to_owned())
}

async fn get_status(
    State(service): State<Service>,
    Path(id): Path<String>,
) -> Response<Json<JobStatus>> {
    let status = service.client.job::<ExportCsv>(id).get_status().await.map_err(to_response)?;
    status.map(Json).ok_or_else(|| to_response(JobError::NotFound))
}

async fn wait_for_url(State(service): State<Service>, Path(id): Path<String>) -> Response<String> {
    let export = service.client.job::<ExportCsv>(id);
    export.wait_for_output(Duration::from_secs(60)).await.map_err(to_response)
}

async fn cancel_export(
    State(service): State<Service>,
    Path(id): Path<String>,
) -> Response<Json<bool>> {
    service.client.job::<ExportCsv>(id).cancel().await.map(Json).map_err(to_response)
}

async fn download_file(
    State(service): State<Service>,
    Path(id): Path<String>,
) -> Response<Vec<u8>> {
    // Only the id of a finished export reaches the file system.
    let export = service.client.job::<ExportCsv>(id);
    export.wait_for_output(Duration::from_secs(1)).await.map_err(to_response)?;
    let read =
        async { tokio::fs::read(get_file_path(&service.output_directory, export.id())?).await };
    read.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn to_response(error: impl Into<JobError>) -> (StatusCode, String) {
    let error = error.into();
    let status = match error {
        JobError::NotFound => StatusCode::NOT_FOUND,
        JobError::Cancelled => StatusCode::GONE,
        JobError::Timeout => StatusCode::GATEWAY_TIMEOUT,
        JobError::Failed { .. } | JobError::Client(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, error.to_string())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let get_argument =
        |index| std::env::args().nth(index).context("usage: csv_export ADDRESS DIRECTORY");
    let listener = TcpListener::bind(get_argument(1)?).await?;
    let output_directory: Arc<FilePath> = PathBuf::from(get_argument(2)?).into();
    tokio::fs::create_dir_all(&output_directory).await?;
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    let worker =
        Worker::new(&client).handler(Exporter { output_directory: output_directory.clone() });
    let router = Router::new()
        .route("/exports", post(start_export))
        .route("/exports/{id}", get(get_status).delete(cancel_export))
        .route("/exports/{id}/url", get(wait_for_url))
        .route("/exports/{id}/file.csv", get(download_file))
        .with_state(Service { client, output_directory });
    println!("Listening on http://{}", listener.local_addr()?);
    tokio::select! {
        result = axum::serve(listener, router) => Ok(result?),
        result = worker.run_until_signal() => Ok(result?),
    }
}
