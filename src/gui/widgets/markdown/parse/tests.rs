use proptest::prelude::*;

use super::*;

fn parse(reply: &str) -> Vec<Block> {
    Parsed::of(reply, 0..reply.len()).blocks
}

fn texts(block: &Block) -> Vec<&Text> {
    match &block.kind {
        Kind::Paragraph(text)
        | Kind::Maths(text)
        | Kind::Heading { text, .. }
        | Kind::Code { text, .. } => {
            vec![text]
        }
        Kind::Table(rows) => rows.iter().flatten().collect(),
        Kind::Rule => Vec::new(),
    }
}

#[test]
fn each_character_points_at_itself_in_the_reply() {
    let reply = "<think>\n# Tïtle\n\n3. **bold** and `côde`\n   - inner\n\n   ```py x\n   a = 1\n     b\n   ```\n\n\
                 > quoted\n\n| a | é |\n|---|---|\n| 1 | 2 |\n";
    let blocks = Parsed::of(reply, 8..reply.len()).blocks;
    let shown: Vec<String> = blocks.iter().flat_map(texts).map(Text::plain).collect();
    assert_eq!(
        shown,
        ["Tïtle", "bold and côde", "inner", "a = 1\n  b", "quoted", "a", "é", "1", "2"]
    );
    for text in blocks.iter().flat_map(texts) {
        let sources = text.origins.iter().flat_map(|&at| reply[at..].chars().next());
        assert_eq!(sources.collect::<String>(), text.plain());
    }
    assert_eq!(
        (blocks[1].marker.as_deref(), blocks[2].lists, blocks[4].quotes),
        (Some("3."), 2, 1)
    );
}

#[test]
fn links_images_and_html_are_only_text() {
    let reply = "[a](http://b.test) ![c](http://d.test/e.png) <http://f.test> <b>g</b>";
    assert_eq!(
        texts(&parse(reply)[0])[0].plain(),
        "a (http://b.test) Image: c (http://d.test/e.png) http://f.test <b>g</b>"
    );
}

#[test]
fn a_formula_is_one_span_that_markdown_leaves_alone() {
    let reply =
        "- **So** $a_1 * b_1 * c$ gives\n  \\[\n  x - 2 = 0\n  \\]\n  in all.\n\n| $|x|$ |\n|-|\n";
    let blocks = parse(reply);
    let spans = blocks.iter().flat_map(texts).flat_map(|text| &text.spans);
    let shown: Vec<_> = spans.map(|span| (span.text.as_str(), span.style.is_maths)).collect();
    let display = "\\[\n  x - 2 = 0\n  \\]";
    let wanted = [
        ("So", false),
        (" ", false),
        ("$a_1 * b_1 * c$", true),
        (" gives", false),
        (display, true),
        ("in all.", false),
        ("$|x|$", true),
    ];
    assert_eq!(shown, wanted);
    assert!(matches!(blocks[1].kind, Kind::Maths(_)) && blocks[1].lists == 1);
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]
    #[test]
    fn any_reply_gives_an_origin_for_each_character(
        reply in "(\\*\\*|[*_`>|#é \\t\\r\\n\\[\\]()!<a-]|```|1\\. |&amp;|\\$|\\$\\$|\\\\|\\|-\\|\\n|\\x00){0,60}"
    ) {
        for text in parse(&reply).iter().flat_map(texts) {
            prop_assert_eq!(text.origins.len(), text.plain().chars().count());
            prop_assert!(text.origins.iter().all(|&origin| origin <= reply.len()));
        }
    }

    #[test]
    fn a_reply_that_grows_has_the_blocks_of_one_that_came_whole(
        pieces in prop::collection::vec("\n\n|\n|\n\n|a|b c|- |1\\. |> |# |```|    |\\$|\\$\\$|\\*|=|\\|a\\||\\|-\\|", 0..40)
    ) {
        let (mut reply, mut parsed) = (String::new(), Parsed::default());
        for piece in pieces {
            reply += &piece;
            parsed.grow(&reply, 0..reply.len());
            prop_assert_eq!(&parsed.blocks, &parse(&reply));
        }
    }
}
