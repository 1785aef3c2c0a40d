//! As much of Markdown as the manual uses: fenced blocks, headings, code spans and inline links.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) struct Page {
    /// Relative to the checkout.
    pub(super) path: String,
    pub(super) blocks: Vec<Block>,
    /// The page with the lines of its code blocks left empty, so that line numbers still hold.
    prose: String,
}

pub(super) struct Block {
    pub(super) language: String,
    pub(super) text: String,
    pub(super) line: usize,
    /// The `##` heading above the block. It is empty in the page's opening.
    pub(super) section: String,
}

/// A `$` line of a `console` block, with its `>` continuation lines and the output below them.
pub(super) struct Step {
    pub(super) command: String,
    pub(super) output: Vec<String>,
}

pub(super) fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Page {
    pub(super) fn all() -> Vec<Self> {
        let names = fs::read_dir(checkout().join("docs")).unwrap().map(|file| file.unwrap());
        let mut paths: Vec<_> = (names.map(|file| format!("docs/{}", file.file_name().display())))
            .filter(|path| path.ends_with(".md"))
            .chain(["README.md".into(), "CHANGELOG.md".into()])
            .collect();
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub(super) fn read(path: &str) -> Self {
        let text = fs::read_to_string(checkout().join(path)).unwrap();
        let mut page = Self { path: path.into(), blocks: Vec::new(), prose: String::new() };
        let (mut lines, mut section) = (text.lines().zip(1..), "");
        while let Some((text, line)) = lines.next() {
            if let Some((indent, language)) =
                text.split_once("```").filter(|(indent, _)| indent.trim().is_empty())
            {
                let body =
                    lines.by_ref().map(|(text, _)| text.strip_prefix(indent).unwrap_or(text));
                let text: String =
                    body.take_while(|text| *text != "```").flat_map(|text| [text, "\n"]).collect();
                page.prose += &"\n".repeat(text.lines().count() + 2);
                let (language, section) = (language.into(), section.into());
                page.blocks.push(Block { language, text, line, section });
            } else {
                section = text.strip_prefix("## ").unwrap_or(section);
                page.prose.extend([text, "\n"]);
            }
        }
        page
    }

    /// The `toml`, `zone` and `console` blocks before the first `##` heading.
    pub(super) fn opening(&self) -> Vec<&Block> {
        self.section("")
    }

    pub(super) fn section(&self, heading: &str) -> Vec<&Block> {
        let is_example = |block: &&Block| ["toml", "zone", "console"].contains(&&*block.language);
        self.blocks.iter().filter(|block| block.section == heading).filter(is_example).collect()
    }

    /// Each text in backticks, with its line.
    pub(super) fn code_spans(&self) -> impl Iterator<Item = (usize, &str)> {
        self.pieces('`').skip(1).step_by(2)
    }

    /// Each link's target, with its line.
    pub(super) fn links(&self) -> impl Iterator<Item = (usize, &str)> {
        self.pieces(']')
            .filter_map(|(line, rest)| Some((line, rest.strip_prefix('(')?.split_once(')')?.0)))
    }

    /// The anchors that GitHub gives the headings.
    pub(super) fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| {
            let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            heading.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
        })
    }

    fn pieces(&self, separator: char) -> impl Iterator<Item = (usize, &str)> {
        self.prose.split(separator).scan(1, |line, piece| {
            let start = *line;
            *line += piece.matches('\n').count();
            Some((start, piece))
        })
    }
}

impl Block {
    /// The lines that may be shell commands.
    pub(super) fn command_lines(&self) -> Vec<String> {
        match &*self.language {
            "console" => self.steps().into_iter().map(|step| step.command).collect(),
            "sh" | "" => self.text.replace("\\\n", " ").lines().map(String::from).collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for line in self.text.lines() {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push(Step { command: command.into(), output: Vec::new() });
                continue;
            }
            let step = steps.last_mut().expect("a console block starts with a `$` line");
            match line.strip_prefix("> ") {
                Some(more) => step.command.extend(["\n", more]),
                None => step.output.push(line.into()),
            }
        }
        steps
    }
}
