use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "exports", name = "export", output = ())]
struct Export;

#[derive(Handler)]
#[handler(job = Export, group = "exporters")]
struct Exporter;

fn main() {}
