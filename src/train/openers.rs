//! Beginnings for the prompts that a model writes for itself. Left alone, a model asks everyday
//! questions; these steer it to code, arithmetic, writing and editing as well.

const OPENERS: &str = include_str!("../../assets/openers.txt");

pub fn draw(random: &mut fastrand::Rng) -> String {
    let lines: Vec<&str> = OPENERS.lines().filter(|line| !line.starts_with('#')).collect();
    let pattern = lines[random.usize(..lines.len())].trim_start_matches('-');
    // Splitting at braces puts the choices at the odd places.
    let parts = pattern.split(['{', '}']).enumerate().map(|(index, part)| {
        let choices: Vec<&str> =
            if index % 2 == 1 { part.split('|').collect() } else { vec![part] };
        choices[random.usize(..choices.len())]
    });
    parts.collect::<String>().replace("\\n", "\n")
}
