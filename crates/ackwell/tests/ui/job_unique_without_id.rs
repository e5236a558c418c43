use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "exports", name = "export", output = (), unique = "until_finished")]
struct Export;

fn main() {}
