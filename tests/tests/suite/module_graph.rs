//! The top-level modules of `ackwell-core` form layers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The modules that each module imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Returns the code of a file, or of every file in a directory, without comment lines.
fn read_code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .map(|entry| read_code(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    source.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// Returns the first segment of each path in the import tree that `text` starts with.
fn parse_first_segments(text: &str) -> Vec<&str> {
    let parse_identifier = |start: usize| {
        let mut words =
            text[start..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next().unwrap()
    };
    if !text.starts_with('{') {
        return vec![parse_identifier(0)];
    }
    let mut segments = Vec::new();
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(character, '{' | ',') {
            segments.push(parse_identifier(index + 1));
        }
    }
    segments
}

/// A name that `root` re-exports counts as the module that defines it.
fn build_graph(root: &str, modules: &BTreeMap<String, String>) -> Graph {
    let mut owners = BTreeMap::new();
    for module in modules.keys() {
        owners.insert(module.as_str(), module);
        for export in root.split(&format!("\npub use {module}::")).skip(1) {
            owners.extend(parse_first_segments(export).into_iter().map(|name| (name, module)));
        }
    }
    let mut graph = Graph::new();
    for (module, code) in modules {
        let names = code.split("crate::").skip(1).flat_map(parse_first_segments);
        let imports = names.filter_map(|name| owners.get(name).copied());
        graph.insert(module.clone(), imports.filter(|import| *import != module).cloned().collect());
    }
    graph
}

/// Returns the modules that import themselves through others.
fn find_cyclic_modules(graph: &Graph) -> Vec<&String> {
    let is_cyclic = |module: &&String| {
        let mut reachable = BTreeSet::new();
        let mut stack = vec![*module];
        while let Some(next) = stack.pop() {
            stack.extend(graph[next].iter().filter(|import| reachable.insert(*import)));
        }
        reachable.contains(module)
    };
    graph.keys().filter(is_cyclic).collect()
}

#[test]
fn core_modules_have_no_import_cycle() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/ackwell-core/src");
    let mut modules = BTreeMap::<String, String>::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        modules.entry(module).or_default().push_str(&read_code(&path));
    }
    let root = modules.remove("lib").unwrap();
    let graph = build_graph(&root, &modules);
    assert!(graph["stream"].contains("client"), "re-exports were not resolved: {graph:?}");
    let cyclic_modules = find_cyclic_modules(&graph);
    assert!(cyclic_modules.is_empty(), "{cyclic_modules:?} are in an import cycle: {graph:?}");
}

#[test]
fn cycle_through_a_re_export_is_detected() {
    let modules = [
        ("client", "use crate::{Result, publish::{encode, stream}};"),
        ("publish", "fn send(client: &crate::Client) {}"),
        ("stream", "use crate::Client;"),
    ];
    let modules = modules.map(|(name, code)| (name.to_owned(), code.to_owned())).into();
    let graph = build_graph("mod client;\npub use client::{Builder, Client};", &modules);
    assert_eq!(find_cyclic_modules(&graph), ["client", "publish"]);
}
