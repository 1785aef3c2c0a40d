//! Checks that no top-level module of the daemon's crates uses one that uses it, directly or
//! through others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Graph = BTreeMap<String, BTreeSet<String>>;

#[test]
fn top_level_modules_form_no_cycle() {
    let [server, zone_manager, others @ ..] =
        ["server", "zone_manager", "config", "load", "diagnostic"].map(graph_of);
    assert!(server["daemon"].contains("control") && server["metrics"].is_empty(), "{server:#?}");
    // One is a call to a method, and the other a name that the crate's root exports.
    assert!(zone_manager["reload"].contains("catalog") && zone_manager["commit"].contains("error"));
    for graph in [server, zone_manager].into_iter().chain(others) {
        assert_eq!(cycles(graph), Graph::new());
    }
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

fn graph_of(name: &str) -> Graph {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
    let sources = Vec::from_iter(files_under(&root).into_iter().map(|file| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let depth = path.iter().filter(|name| *name != "mod").count();
        let module = path.iter().next().unwrap().to_str().unwrap().to_owned();
        let text = fs::read_to_string(&file).unwrap();
        (module, depth, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
    }));
    let (mut items, mut methods) = (BTreeMap::new(), BTreeMap::new());
    for (module, _, source) in &sources {
        let items_here = source.lines().filter(|line| line.starts_with("pub"));
        items.extend(items_here.filter_map(defined_name).map(|name| (name, module)));
        let lines = manager_blocks(source).flat_map(str::lines);
        methods.extend(
            lines
                .filter(|it| it.starts_with("    pub"))
                .filter_map(defined_name)
                .map(|it| (it, module)),
        );
    }
    let mut graph = Graph::new();
    for (module, depth, source) in &sources {
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        let (all, own) = (squeezed(source), squeezed(&String::from_iter(manager_blocks(source))));
        let called = methods.iter().filter(|(name, _)| {
            all.contains(&format!("manager.{name}(")) || own.contains(&format!("self.{name}("))
        });
        let named = modules_used(source, *depth).into_iter().map(|name| {
            let is_module = sources.iter().any(|(module, ..)| *module == name);
            items.get(&*name).filter(|_| !is_module).map_or(name.clone(), |&it| it.clone())
        });
        let used = named.chain(called.map(|(_, &it)| it.clone())).filter(|used| used != module);
        graph.entry(module.clone()).or_default().extend(used);
    }
    graph
}

/// The zone manager's methods lie in many modules, and a call to one needs no `use`.
fn manager_blocks(source: &str) -> impl Iterator<Item = &str> {
    source.split("\nimpl ZoneManager {").skip(1).map(|rest| rest.split("\n}").next().unwrap())
}

fn defined_name(line: &str) -> Option<&str> {
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    let kinds = ["fn", "struct", "enum", "trait", "type", "const"];
    words.skip_while(|word| !kinds.contains(word)).find(|word| !kinds.contains(word))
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
