use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{assert_refused, seeded};

fn read_file(name: &str, bytes: impl AsRef<[u8]>) -> crate::base::error::Result<PromptsFile> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    read_prompts(&folder.path().join(name))
}

#[test]
fn every_format_gives_the_same_prompts() {
    let wanted = ["One", "Two, \"quoted\""].map(Prompt::from_text);
    let files = [
        ("plain.txt", "One\nTwo, \"quoted\""),
        ("notepad.txt", "\u{feff}One \r\n\r\nTwo, \"quoted\"\r\n"),
        (
            "lines.jsonl",
            "{\"prompt\": \"One\", \"id\": \"a\"}\r\n\n\u{feff}{\"turns\": [\"Two, \\\"quoted\\\"\"]}\n",
        ),
        ("strings.jsonl", "\"One\"\n\"Two, \\\"quoted\\\"\"\n"),
        ("no-extension", "\"One\"\n\"Two, \\\"quoted\\\"\"\n"),
        ("array.json", "[\"One\", \"Two, \\\"quoted\\\"\"]"),
        ("array.txt", "[\n  {\n    \"Question\": \"One\"\n  },\n  \"Two, \\\"quoted\\\"\"\n]"),
        ("excel.CSV", "\u{feff}Prompt,n\r\nOne,1\r\n\"Two, \"\"quoted\"\"\",2\r\n,\r\n"),
        ("european.csv", "n;prompt\n1;One\n2;\"Two, \"\"quoted\"\"\""),
        ("pandas.csv", ",text\n0,One\n\n,text\n1,\"Two, \"\"quoted\"\"\"\n"),
        ("table.tsv", "prompt\tid\nOne\ta\nTwo, \"quoted\"\tb\n"),
    ];
    for (name, text) in files {
        let file = read_file(name, text).unwrap();
        assert_eq!((file.prompts, file.warnings), (wanted.to_vec(), Vec::new()), "{name}");
    }
}

#[test]
fn common_data_sets_are_read_whole() {
    let turns = [
        ("system", "S"),
        ("user", "Q1"),
        ("assistant", "A1"),
        ("user", "Q2\n\nAbout"),
        ("assistant", "A2"),
    ];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let share_gpt = turns.map(|(role, value)| {
        json!({"from": role.replace("user", "human").replace("assistant", "gpt"), "value": value})
    });
    let in_parts = turns
        .map(|(role, text)| json!({"role": role, "content": [{"type": "text", "text": text}]}));
    let records = [
        json!({"messages": messages, "prompt": "Q1"}),
        json!({"conversations": share_gpt}),
        json!({"system": "S", "conversations": share_gpt[1..]}),
        json!({"messages": in_parts}),
        json!(messages),
        json!({"prompt": messages[..4], "completion": "A2"}),
        json!({"system": "S", "history": [["Q1", "A1"]], "instruction": "Q2", "input": "About", "output": "A2"}),
        json!({"system_prompt": "S", "history": [["Q1", "A1"]], "question": "Q2", "context": "About", "response": "A2"}),
    ];
    let roles = [Role::System, Role::User, Role::Assistant, Role::User];
    let wanted = Prompt {
        category: None,
        messages: roles
            .into_iter()
            .zip(turns)
            .map(|(role, (_, text))| Message::new(role, text))
            .collect(),
        reply: Some("A2".into()),
    };
    for record in records {
        let file = PromptsFile::parse(&record.to_string(), "jsonl").unwrap();
        assert_eq!((file.prompts, file.warnings), (vec![wanted.clone()], Vec::new()), "{record}");
        assert_eq!(file.summary, "1 prompt, 1 with a reply, as JSON");
    }
}

#[test]
fn whatever_is_left_out_is_counted_with_its_reason() {
    let records = [
        json!({"prompt": "kept", "choices": ["yes", "no"], "score": 3}),
        json!({"prompt": " "}),
        json!({"turns": ["kept", "later"], "choices": ["yes"]}),
        json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
        json!({"messages": [{"role": "system", "content": "S"}]}),
    ];
    let file = PromptsFile::parse(&format!("{:#}", json!(records)), "json").unwrap();
    assert_eq!(file.prompts, ["kept"; 2].map(Prompt::from_text));
    let wanted = [
        "missing or empty (2 of 5 records, first on line 10).",
        "images are left out (1 of 5 records",
        "Later `turns`",
        "`choices` is left out, because dssd does not read that key (2 of 5 records, first on line 2).",
    ];
    assert_eq!(file.warnings.len(), wanted.len());
    for (warning, wanted) in file.warnings.iter().zip(wanted) {
        assert!(warning.contains(wanted), "{warning}");
    }
}

#[test]
fn a_wrong_or_ambiguous_file_is_refused_with_its_cause() {
    let files = [
        ("a.txt", "{\"prompt\": \"a\"}\n{\"prompt\": \"b\"", "line 2: it is not valid JSON"),
        ("a.txt", "{\"prompt\": \"a\"}\na title", "line 2: it is not valid JSON"),
        ("a.jsonl", "Entry not found", "line 1: it is not valid JSON"),
        (
            "a.jsonl",
            "{\"prompt\": \"a\"}\n{\"frage\": \"b\"}",
            "line 2: no prompt is among [`frage`]",
        ),
        ("a.json", "[\n\"a\",\n7]", "line 3: 7 is not a prompt"),
        ("a.jsonl", "[\"a\", \"b\"]\n[\"c\"]", "line 2: a list of prompts must be all"),
        ("a.jsonl", "{\"prompt\": \"a\", \"Prompt\": \"b\"}", "`prompt` twice"),
        ("a.jsonl", "{\"prompt\": \"\"}", "no prompts. Records are left out"),
        ("a.txt", "\n \n", "no prompts"),
        ("a.txt", "prompt,category\nWhy?,x", "header of a table"),
        ("a.csv", "Why?,x\nHow?,y", "first row must name the columns"),
        ("a.csv", "prompt\n\nWell, why?", "line 3: it has 2 cells"),
        ("a.csv", "prompt\n\"Why\nHow?\n", "line 2: a cell starts with a quotation mark"),
        ("a.tsv", "prompt\tn\n\"a\nb\"\t1\n\"To be\" means?\t2", "line 4: a cell starts with"),
        ("a.txt", "W\0h\0y\0?\0", "UTF-16"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.csv", "<!DOCTYPE html>\n<html>", "HTML page"),
    ];
    for (name, text, cause) in files {
        assert_refused(read_file(name, text), &[cause]);
    }
    assert_refused(read_file("a.txt", b"\xff\xfeW\0"), &["Save it as UTF-8"]);
}

#[test]
fn every_format_has_the_same_limits() {
    let long = "a".repeat(PROMPT_LIMIT + 1);
    for (extension, text) in [
        ("txt", format!("\n{long}")),
        ("csv", format!("prompt\n{long}")),
        ("json", format!("[\n\"{long}\"]")),
    ] {
        let problem = PromptsFile::parse(&text, extension).unwrap_err();
        assert!(problem.starts_with("line 2: the prompt is over the limit of 4 MiB"), "{problem}");
    }
    assert!(PromptsFile::parse(&"a\n".repeat(1_000_001), "txt").unwrap_err().contains("a million"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_prompts_survive_json(texts in proptest::collection::vec("\\PC*[a-z][\\r\\n\\u{2028}\\PC]*", 1..5), newline in "\r?\n\n?") {
        let lines: String = texts.iter().map(|text| format!("{}{newline}", json!({"prompt": text}))).collect();
        let wanted: Vec<_> = texts.iter().map(|text| Prompt::from_text(text)).collect();
        for file in [lines, format!("{:#}", json!(texts))] {
            prop_assert_eq!(&PromptsFile::parse(&file, "").unwrap().prompts, &wanted);
        }
    }

    #[test]
    fn any_prompts_survive_a_table(texts in proptest::collection::vec("[a\",;é][a\",;\t\n é]{0,12}[a\",é]", 1..5), is_tsv: bool) {
        let (delimiter, extension) = if is_tsv { (b'\t', "tsv") } else { (b',', "csv") };
        let mut table = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        table.write_record(["id", "prompt"]).unwrap();
        texts.iter().for_each(|text| table.write_record(["1", text]).unwrap());
        let file = PromptsFile::parse(&String::from_utf8(table.into_inner().unwrap()).unwrap(), extension);
        prop_assert_eq!(file.unwrap().prompts, texts.iter().map(|text| Prompt::from_text(text)).collect::<Vec<_>>());
    }
}

#[test]
fn a_records_input_reaches_the_prompt_whatever_it_is_and_other_lists_get_a_warning() {
    let read = |record: &str| PromptsFile::parse(record, "jsonl").unwrap();
    for input in ["low", "[1, 2, 37]", "89014103211118510720", "1.50", r#"{"a": true}"#] {
        let json = if input == "low" { r#""low""# } else { input };
        let file = read(&format!(r#"{{"instruction": "Take the following.", "input": {json}}}"#));
        assert_eq!(file.prompts[0].messages[0].content, format!("Take the following.\n\n{input}"));
    }
    let file = read(r#"{"question": "Pick the prime.", "choices": ["4", "37"], "score": 1.50}"#);
    assert!(matches!(&file.warnings[..], [only] if only.contains("`choices`")));
}
