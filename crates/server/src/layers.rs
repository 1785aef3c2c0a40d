//! Checks that no top-level module of this crate uses one that uses it, directly or through others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Graph = BTreeMap<String, BTreeSet<String>>;

#[test]
fn top_level_modules_form_no_cycle() {
    let (root, mut graph) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Graph::new());
    for file in files_under(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let depth = path.iter().filter(|name| *name != "mod").count();
        let module = path.iter().next().unwrap().to_str().unwrap();
        let mut used = modules_used(&fs::read_to_string(&file).unwrap(), depth);
        used.remove(module);
        graph.entry(module.into()).or_default().extend(used);
    }
    assert!(graph["daemon"].contains("control") && graph["metrics"].is_empty(), "{graph:#?}");
    assert_eq!(cycles(graph), Graph::new());
}

#[test]
fn a_cycle_is_found_however_its_paths_are_written() {
    let source = "use crate::{a, b::{x, y},\n c::Z};\nfn f(_: crate::d::T) {} // crate::comment\n\
                  use super::super::e; use super::sibling;";
    assert_eq!(Vec::from_iter(modules_used(source, 2)), ["a", "b", "c", "d", "e"]);
    let edges = [("top", "a"), ("a", "b"), ("b", "c"), ("c", "a"), ("other", "leaf")];
    let graph = edges.map(|(from, to)| (from.into(), [to.into()].into()));
    assert_eq!(Vec::from_iter(cycles(graph.into()).into_keys()), ["a", "b", "c"]);
}

/// The modules that are on a cycle, or between two.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|used| used.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

/// The first name of each path from the crate's root, in a module that is `depth` below it.
fn modules_used(source: &str, depth: usize) -> BTreeSet<String> {
    let code: String = source.lines().flat_map(|line| line.split("//").next()).collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut used = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let mut braces = 0;
        let mut is_first = true;
        for piece in path.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            let name = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            if !name.is_empty() && std::mem::take(&mut is_first) {
                used.insert(name.into());
            }
            braces += i32::from(piece.ends_with('{')) - i32::from(piece.ends_with('}'));
            is_first |= braces == 1 && piece.ends_with(',');
            if braces <= 0 {
                break;
            }
        }
    }
    used
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}
