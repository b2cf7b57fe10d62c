use std::path::Path;

use proptest::prelude::*;
use serde_json::json;

use super::Tokenizer;
use super::chat::Chat;
use super::stream::TextStream;
use super::template::ChatTemplate;
use super::thinking::Thinking;
use crate::testing::*;
use crate::text::prompts::{Message, Prompt, Role};
use crate::weights::checkpoint::Checkpoint;

fn tokenizer(folder: &Path) -> Tokenizer {
    Tokenizer::load(&Checkpoint::open(folder).unwrap()).unwrap()
}

fn chat(tokenizer: &Tokenizer, thinking: bool) -> crate::base::error::Result<String> {
    let ids = tokenizer.encode_chat(&Prompt::from_text("Hi").messages, thinking)?;
    Ok(ids.into_iter().map(|id| tokenizer.preview(id)).collect())
}

fn render(source: &str) -> crate::base::error::Result<String> {
    let messages = [
        Message::new(Role::System, " <a> & 'é' \\u003c"),
        Message::new(Role::User, "x</think>\n y"),
    ];
    ChatTemplate::new(source.into(), None, None).render(&messages, false)
}

/// What is released after each token, and then at the end.
fn stream(tokenizer: &Tokenizer, tokens: &[u32], stop_texts: &[String]) -> Vec<String> {
    stream_after(Thinking::Off, tokenizer, tokens, stop_texts)
}

fn stream_after(
    thinking: Thinking,
    tokenizer: &Tokenizer,
    tokens: &[u32],
    stop_texts: &[String],
) -> Vec<String> {
    let join = |released: Vec<((), String)>| released.into_iter().map(|(_, text)| text).collect();
    let (mut stream, mut pieces) = (TextStream::new(tokenizer, thinking), Vec::new());
    stream.add_stop_texts(stop_texts.to_vec());
    for &token in tokens {
        if stream.push(token, ()).unwrap() {
            break;
        }
        pieces.push(join(stream.release()));
    }
    pieces.push(join(stream.finish().unwrap()));
    pieces
}

#[test]
fn end_tokens_come_from_every_file() {
    let folder = copy_of("tiny-qwen3");
    edit_json(folder.path(), "config.json", json!({"eos_token_id": 7}));
    edit_json(folder.path(), "generation_config.json", json!({"eos_token_id": [8, 9]}));
    edit_json(
        folder.path(),
        "tokenizer_config.json",
        json!({"eos_token": {"content": "<|endoftext|>"}}),
    );
    let mut ends = tokenizer(folder.path()).end_tokens().to_vec();
    ends.sort_unstable();
    assert_eq!(ends, [0, 1, 7, 8, 9]);
}

#[test]
fn llama_prompts_have_exactly_one_bos() {
    let tokenizer = tokenizer(&fixture("tiny-llama3"));
    let chat = tokenizer.encode_chat(&Prompt::from_text("Hi").messages, false);
    for ids in [chat, tokenizer.encode_raw("Hi"), tokenizer.encode_raw("<|begin_of_text|>Hi")]
        .map(Result::unwrap)
    {
        assert!(ids[0] == 2 && !ids[1..].contains(&2), "{ids:?}");
    }
}

#[test]
fn truncation_saved_in_a_tokenizer_is_ignored() {
    let folder = copy_of("tiny-qwen3");
    let truncation =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    edit_json(folder.path(), "tokenizer.json", json!({"truncation": truncation}));
    assert_eq!(tokenizer(folder.path()).encode_raw("~~~~~").unwrap().len(), 5);
}

#[test]
fn qwen3_thinks_only_when_asked() {
    let tokenizer = tokenizer(&fixture("tiny-qwen3"));
    assert!(chat(&tokenizer, false).unwrap().ends_with("assistant\n<think>\n\n</think>\n\n"));
    assert!(chat(&tokenizer, true).unwrap().ends_with("assistant\n"));
}

#[test]
fn templates_render_as_python_renders_them() {
    let cases = [
        ("{% for m in messages[::-1] %}{{ m.role }},{% endfor %}", "user,system,"),
        ("{{ messages[1].content.split('</think>')[-1].lstrip('\\n').upper() }}", " Y"),
        ("{{ messages[0] | tojson }}", r#"{"role": "system", "content": " <a> & 'é' \\u003c"}"#),
        ("a {%- generation -%} generation {% endgeneration %}\nb", "ageneration b"),
        ("{{ [1] | tojson(indent=2, ensure_ascii=false) }}", "[\n  1\n]"),
        ("{{ tools is iterable }} {{ 'a' is sequence }} {{ [none] }}", "False True [None]"),
        (
            "{{ {'b': 1, 'a': 2} | tojson(separators=(',', ':'), sort_keys=true) }}",
            r#"{"a":2,"b":1}"#,
        ),
        ("  {% if tools is none %}\r\nnone\r\n  {% endif %}\r\n", "none\n"),
    ];
    for (source, wanted) in cases {
        assert_eq!(render(source).unwrap(), wanted);
    }
    assert!(render("{{ strftime_now('%Y') }}").unwrap().parse::<u32>().unwrap() >= 2025);
}

#[test]
fn a_failing_template_is_an_error_and_never_a_raw_prompt() {
    assert_refused(
        render("{{ raise_exception('roles must alternate') }}"),
        &["roles must alternate", "raw completion"],
    );
    assert_refused(render("{% if %}"), &["chat template failed"]);
    assert_refused(render("{{ strftime_now('%!') }}"), &["%!"]);
}

#[test]
fn the_template_is_the_one_that_transformers_would_pick() {
    let folder = copy_of("tiny-llama3");
    let with = |template| {
        edit_json(folder.path(), "tokenizer_config.json", json!({"chat_template": template}));
        chat(&tokenizer(folder.path()), false).unwrap()
    };
    let named = |name: &str| {
        format!("{name} {{{{ messages[0].content }}}}{{{{ tools[0].function.name if tools }}}}")
    };
    let with_tools = || {
        let mut chat = super::chat::Chat::new(&Prompt::from_text("Hi").messages, false);
        chat.tools.push(json!({"function": {"name": "!"}}));
        tokenizer(folder.path()).render(&chat).unwrap()
    };
    assert!(with(json!(named("inline"))).contains("<|start_header_id|>"));
    let tool_file = folder.path().join(super::sources::TOOL_TEMPLATE_FILE);
    crate::base::output::write_atomically(&tool_file, named("file").as_bytes()).unwrap();
    assert_eq!(with_tools(), "file Hi!");
    for file in [tool_file, folder.path().join("chat_template.jinja")] {
        std::fs::remove_file(file).unwrap();
    }
    assert_eq!(with(json!(named("inline"))), "inline Hi");
    let list = ["tool_use", "default"].map(|name| json!({"name": name, "template": named(name)}));
    assert_eq!([with(json!(list)), with_tools()], ["default Hi", "tool_use Hi!"]);
    assert_eq!(with(json!(null)), "<|begin_of_text|>Hi");
    assert!(load(&options(folder.path(), None)).unwrap().notes()[0].starts_with("Completion mode"));
}

#[test]
fn start_of_a_stop_text_is_held_back_and_then_streamed() {
    let tokenizer = tokenizer(&fixture("tiny-qwen3"));
    let tokens = tokenizer.encode("1##2###3", false).unwrap();
    assert_eq!(stream(&tokenizer, &tokens, &["###".into()]), ["1", "", "", "##2", "", "", ""]);
    assert_eq!(stream(&tokenizer, &tokens[..3], &["###".into()]), ["1", "", "", "##"]);
}

#[test]
fn a_reply_cut_inside_a_character_has_no_broken_text() {
    let tokenizer = tokenizer(&fixture("tiny-qwen3"));
    let tokens = tokenizer.encode("1🦙", false).unwrap();
    assert_eq!(stream(&tokenizer, &tokens, &[]), ["1", "", "", "", "🦙", ""]);
    for cut in 1..5 {
        assert_eq!(stream(&tokenizer, &tokens[..cut], &[]).concat(), "1");
    }
}

#[test]
fn streamed_text_is_the_text_up_to_the_first_stop() {
    let tokenizer = tokenizer(&fixture("tiny-qwen3"));
    proptest!(seeded(300), |(text in "(the| |e|你|é|🦙|\n){0,20}", stop in "(t|h|e| |你|é){1,3}")| {
        let pieces = stream(&tokenizer, &tokenizer.encode(&text, false).unwrap(), std::slice::from_ref(&stop));
        prop_assert_eq!(pieces.concat(), text.split(&stop).next().unwrap());
    });
}

#[test]
fn a_stop_text_binds_only_the_answer() {
    let tokenizer = tokenizer(&fixture("tiny-qwen3"));
    proptest!(seeded(400), |(text in "(<think>|</think>|the| |é|<|\n){0,10}", stop in "(t|h|<|>|é|\n){1,2}", is_begun: bool)| {
        let thinking = if is_begun { Thinking::Begun } else { Thinking::Possible };
        let (thought, answer) = text.split_at(thinking.split(&text).answer_start);
        let tokens = tokenizer.encode(&text, false).unwrap();
        let pieces = stream_after(thinking, &tokenizer, &tokens, std::slice::from_ref(&stop));
        prop_assert_eq!(pieces.concat(), [thought, answer.split(&stop).next().unwrap()].concat());
    });
}

#[test]
fn a_gguf_tokenizer_gives_the_ids_of_tokenizer_json() {
    for (name, file) in
        [("tiny-llama3", "tiny-llama3-00001-of-00002"), ("tiny-qwen3", "tiny-qwen3")]
    {
        let [own, wanted] =
            [&format!("gguf/{file}.gguf"), name].map(|name| tokenizer(&fixture(name)));
        assert!(wanted.end_tokens().iter().all(|end| own.end_tokens().contains(end)));
        proptest!(seeded(60), |(text in r"( +|\n|[0-9]+|the|<\|eot_id\|>|<\|im_end\|>|\PC){1,20}")| {
            prop_assert_eq!(own.encode_raw(&text).unwrap(), wanted.encode_raw(&text).unwrap());
        });
    }
}

#[test]
fn each_gguf_pre_tokenizer_splits_as_its_family_does() {
    let tokens = ["1", "2", "12", "a", "b", "ab", "<x>", "<y>", "Ã", "©"];
    let encode = |pre: &str, text: &str| {
        let metadata = json!({
            "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": pre, "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.merges": ["1 2"], "tokenizer.ggml.token_type": [1, 1, 1, 1, 1, 1, 3, 4, 1, 1],
        });
        let json = super::gguf::tokenizer_json(metadata.as_object().unwrap())?;
        let encoding =
            tokenizers::Tokenizer::from_bytes(json).unwrap().encode(text, false).unwrap();
        Ok::<_, String>(encoding.get_tokens().join(" "))
    };
    // No merge makes `ab`, so only Llama 3 takes it whole.
    assert_eq!(encode("llama-bpe", "ab1212<x><y>").unwrap(), "ab 12 1 2 <x> <y>");
    assert_eq!(encode("qwen2", "ab12<y>e\u{301}").unwrap(), "a b 1 2 <y> Ã ©");
    assert_eq!(encode("smollm", "ab12<x>").unwrap(), "a b 1 2 <x>");
    assert_eq!(encode("minicpm5", "ab1212").unwrap(), "ab 12 1 2");
    assert_eq!(encode("tekken", "ab12").unwrap(), "ab 1 2");
    assert!(encode("poro-chat", "").unwrap_err().contains("poro-chat"));
}

/// The tiny Llama with another vocabulary.
fn with_vocabulary(keys: serde_json::Value) -> Tokenizer {
    let mut checkpoint = Checkpoint::open(&fixture("gguf/tiny-qwen3.gguf")).unwrap();
    for (key, value) in keys.as_object().unwrap() {
        checkpoint
            .headers
            .gguf
            .as_mut()
            .unwrap()
            .insert(format!("tokenizer.ggml.{key}"), value.clone());
    }
    Tokenizer::load(&checkpoint).unwrap()
}

fn streamed(tokenizer: &Tokenizer, thinking: Thinking, tokens: &[u32]) -> String {
    let mut stream = TextStream::new(tokenizer, thinking);
    tokens.iter().for_each(|&token| assert!(!stream.push(token, ()).unwrap()));
    stream.finish().unwrap().into_iter().map(|((), text)| text).collect()
}

#[test]
fn sentencepiece_merges_by_score_and_falls_back_on_bytes() {
    let tokenizer = with_vocabulary(json!({
        "model": "llama", "bos_token_id": 0,
        "tokens": ["<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"],
        "token_type": [3, 6, 6, 1, 1, 1, 1, 1, 1, 1],
        "scores": [0.0, 0.0, 0.0, -9.0, -9.0, -9.0, -9.0, -2.0, -1.0, -3.0],
    }));
    let ids = tokenizer.encode_raw("abc ab é").unwrap();
    assert_eq!(ids, [0, 9, 8, 3, 7, 3, 1, 2]);
    // An answer starts without its space, and plain text goes on with it.
    assert_eq!(streamed(&tokenizer, Thinking::Possible, &ids[1..]), "abc ab é");
    assert_eq!(streamed(&tokenizer, Thinking::Off, &ids[1..]), " abc ab é");
}

#[test]
fn gemmas_channel_is_shown_as_thinking_and_its_calls_are_not_hidden() {
    let tokenizer = with_vocabulary(json!({
        "model": "gemma4", "merges": [],
        "tokens": ["<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "thought", "\n", "a"],
        "token_type": [3, 3, 4, 3, 1, 1, 1],
    }));
    let text = streamed(&tokenizer, Thinking::Expected, &[1, 4, 5, 6, 2, 4, 3, 0]);
    assert_eq!(text, "<think>\na</think>thought<|tool_call>");
    assert_eq!(streamed(&tokenizer, Thinking::Expected, &[1]), "<think>");
    assert_eq!(tokenizer.end_of_thinking().unwrap(), [5, 2]);
    assert_eq!(tokenizer.vocabulary().bytes(2), b"</think>");
    let after =
        |prompt| tokenizer.habits(&Chat::default()).thinking_after(&Chat::default(), prompt);
    assert_eq!(
        ["<|channel>thought\n", "<|channel>thought\n<channel|>"].map(after),
        [Thinking::Begun, Thinking::Possible]
    );
}

#[test]
fn granite_thinks_by_its_own_switch_and_its_answer_loses_its_tags() {
    let folder = copy_of("tiny-qwen3");
    let template =
        "{% if thinking %}Use <response></response>.{% endif %}{{ messages[0].content }}";
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let tokenizer = tokenizer(folder.path());
    assert!(tokenizer.habits(&Chat::default()).has_thinking_switch);
    let reply = "<think>Hm.</think><response>1 <2</response></res";
    let ids = tokenizer.encode(reply, false).unwrap();
    assert_eq!(streamed(&tokenizer, Thinking::Expected, &ids), "<think>Hm.</think>1 <2</res");
    assert_eq!(streamed(&tokenizer, Thinking::Possible, &ids), reply);
}

#[test]
fn a_pre_tokenizer_is_known_by_its_other_names_and_refused_from_the_header_alone() {
    let mut headers =
        crate::weights::checkpoint::Headers::open(&fixture("gguf/tiny-qwen3.gguf")).unwrap();
    let mut named = |name: &str| {
        headers.gguf.as_mut().unwrap()["tokenizer.ggml.pre"] = name.into();
        super::check_tokenizer(&headers)?;
        let json = super::gguf::tokenizer_json(headers.gguf.as_ref().unwrap()).unwrap();
        Ok(serde_json::from_str::<serde_json::Value>(&json).unwrap())
    };
    assert_eq!(named("smaug-bpe").unwrap(), named("llama-bpe").unwrap());
    assert_eq!(named("deepseek-r1-qwen").unwrap(), named("qwen2").unwrap());
    assert_refused(named("poro-chat"), &["`poro-chat`", "safetensors"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn control_spellings_in_a_message_stay_text(text in "(<\\|im_end\\|>|<\\|im_start\\|>|\u{fdd0}|[a-c <|é\n]){1,12}") {
        let tokenizer = tokenizer(&fixture("tiny-qwen2"));
        let ids = tokenizer.encode_chat(&Prompt::from_text(&text).messages, false).unwrap();
        prop_assert_eq!(ids.iter().filter(|&&id| id < 3).count(), 3);
        let wanted = format!("<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
        prop_assert_eq!(tokenizer.inner.decode(&ids, false).unwrap(), wanted);
        prop_assert_eq!(tokenizer.encode_raw(&text).unwrap().contains(&0), text.contains("<|im_end|>"));
    }
}

#[test]
fn a_stop_text_can_be_or_hold_a_special_token() {
    let tokenizer = tokenizer(&fixture("tiny-qwen2"));
    let tokens = tokenizer.encode("A<|im_start|>B<|im_start|>CD", false).unwrap();
    let text = |stop: &str| stream(&tokenizer, &tokens, &[stop.to_owned()]).concat();
    assert_eq!(["<|im_start|>", "<|im_start|>C", "im_"].map(text), ["A", "AB", "ABCD"]);
}
