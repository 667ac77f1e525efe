//! Finds the values that would make a rendered text equal to the live text.

use super::markers::Piece;

/// Matching stops after this many steps, as a text with many marks splits in too many ways.
const MAX_STEPS: usize = 20_000;

const SEPARATORS: [char; 4] = ['@', '-', ',', '\n'];

pub type Captures<'p, 't> = Vec<(Piece<'p>, &'t str)>;

/// Returns what `text` has where `pattern` has marks. `now` gives a mark's present value.
pub fn capture<'p, 't>(
    pattern: &[Piece<'p>],
    text: &'t str,
    now: &dyn Fn(Piece<'_>) -> String,
) -> Option<Captures<'p, 't>> {
    let mut matcher = Matcher { now, captures: Vec::new(), steps_left: MAX_STEPS };
    // An empty first value also drops its separator, such as the `/` after a registry.
    let found = matcher.fits(pattern, text, "")
        || matches!(pattern, [first @ Piece::Value(_), Piece::Literal("/"), rest @ ..]
            if matcher.takes(*first, "", rest, text));
    found.then_some(matcher.captures)
}

struct Matcher<'a, 'p, 't> {
    now: &'a dyn Fn(Piece<'_>) -> String,
    captures: Captures<'p, 't>,
    steps_left: usize,
}

impl<'p, 't> Matcher<'_, 'p, 't> {
    fn fits(&mut self, pattern: &[Piece<'p>], text: &'t str, previous: &str) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        match pattern {
            _ if self.steps_left == 0 => false,
            [] => text.is_empty(),
            [Piece::Literal(literal), rest @ ..] => {
                // A file can match without the text that the chart would append to it.
                let stays_empty =
                    *literal == "\n" && rest.first().is_some_and(|it| (self.now)(*it).is_empty());
                (!stays_empty
                    && text
                        .strip_prefix(literal)
                        .is_some_and(|after| self.fits(rest, after, literal)))
                    || self.fits_without_value(literal, rest, text)
            }
            [mark, rest @ ..] => {
                let now = (self.now)(*mark);
                let kept = text.starts_with(&now).then_some(now.len());
                let ends = (1..=text.len()).filter(|&end| text.is_char_boundary(end));
                // A tag has no slash, so a registry's port is not taken for one.
                let is_tag = previous == ":" && !self.captures.is_empty();
                let ends = ends.take_while(|&end| !(is_tag && text[..end].ends_with('/')));
                kept.into_iter()
                    .chain(ends)
                    .any(|end| self.takes(*mark, &text[..end], rest, &text[end..]))
            }
        }
    }

    /// Whether the text fits without a value and its separator, such as a digest and its `@`.
    fn fits_without_value(&mut self, literal: &str, rest: &[Piece<'p>], text: &'t str) -> bool {
        let (Some(head), [mark, rest @ ..]) = (literal.strip_suffix(SEPARATORS), rest) else {
            return false;
        };
        let is_optional = literal.ends_with('@') || (self.now)(*mark).is_empty();
        is_optional
            && text.strip_prefix(head).is_some_and(|after| self.takes(*mark, "", rest, after))
    }

    fn takes(
        &mut self,
        mark: Piece<'p>,
        part: &'t str,
        rest: &[Piece<'p>],
        after: &'t str,
    ) -> bool {
        if self.captures.iter().any(|(known, other)| *known == mark && *other != part) {
            return false;
        }
        self.captures.push((mark, part));
        let fits = self.fits(rest, after, "");
        if !fits {
            self.captures.pop();
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_cut_where_its_values_meet() {
        let (value, literal) = (Piece::Value, Piece::Literal);
        let pattern =
            [value(0), literal("/"), value(1), literal(":"), value(2), literal("@"), value(3)];
        let now =
            |piece: Piece<'_>| ["hub.test/team", "app", "", ""][piece.marker().unwrap()].to_owned();
        for (image, expected) in [
            ("hub.test/team/app:1.0", Some(["hub.test/team", "app", "1.0", ""])),
            ("hub.test/team/fork:1@sha256:0", Some(["hub.test/team", "fork", "1", "sha256:0"])),
            ("mirror.test:5000/a/app:2", Some(["mirror.test:5000", "a/app", "2", ""])),
            ("app:2", Some(["", "app", "2", ""])),
            ("app", None),
        ] {
            let parts =
                capture(&pattern, image, &now).map(|all| Vec::from_iter(all.iter().map(|it| it.1)));
            assert_eq!(parts, expected.map(Vec::from), "{image}");
        }
    }
}
