//! Kubernetes quantities, such as `250m` and `1Gi`.

/// Returns the amount in thousandths of its unit.
pub fn parse(quantity: &str) -> Option<i128> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &quantity[number.len()..];
    let decimal = DECIMAL.into_iter().zip((-2..).map(|power| 1000_f64.powi(power)));
    let binary = BINARY.into_iter().zip((1..).map(|power| 1000.0 * 1024_f64.powi(power)));
    let (_, scale) = decimal.chain(binary).find(|(known, _)| *known == suffix)?;
    Some((number.parse::<f64>().ok()? * scale).round() as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_thousandths() {
        let read = ["250m", "1.5", "2k", "1Ki", "12e2", "1Mb", ""].map(parse);
        let expected = [250, 1500, 2_000_000, 1_024_000, 1_200_000].map(Some);
        assert_eq!((&read[..5], &read[5..]), (&expected[..], &[None, None][..]));
    }
}
