//! Turns text into a syntax tree, within limits that keep time and stack bounded.

mod aliases;
mod clickhouse;
mod escapes;
mod items;
mod marker;
pub(crate) mod mysql;
mod postgres;
mod respell;

use sqlparser::{
    ast::{Expr, Ident, Query, SelectItem},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan, Tokenizer, Word},
};

pub(crate) use self::{
    items::{ItemTexts, Offsets},
    marker::{Marked, is_named_value, marked_operator},
    respell::{keyword, respell},
};
use crate::{
    Code, Dialect, Refusal,
    refusal::{Result, not_read_only, refuse},
};

pub const MAX_SQL_BYTES: usize = 64 << 10;
/// How deeply parentheses and brackets may be nested.
pub const MAX_NESTING: usize = 32;
/// The parser takes a few levels for each of the above, and one for each `NOT`, sign and `CASE`.
const PARSER_DEPTH: usize = 4 * MAX_NESTING;
/// The parser copies all that stands left of each GLOB, REGEXP or MATCH.
const MAX_COPYING_OPERATORS: usize = 100;
/// PostgreSQL's joins may nest without parentheses, and the parser does not count that as depth.
const MAX_JOINS: usize = 200;
pub(crate) const TIME_UNITS: &str = "second minute hour day week month quarter year";

/// Runs `work` with enough stack for this SQL. A chain of operators makes a tree as deep as it is
/// long, and dropping or printing a tree recurses.
pub(crate) fn with_stack_for<T>(sql: &str, work: impl FnOnce() -> T) -> T {
    const BYTES_A_BYTE: usize = if cfg!(debug_assertions) { 4096 } else { 1024 };
    // One subquery's frames can be larger than the margin that the parser keeps for itself, and
    // it keeps none for joins.
    const BYTES_A_LEVEL: usize = if cfg!(debug_assertions) { 256 << 10 } else { 32 << 10 };
    let levels = sql.bytes().filter(|byte| *byte == b'(').take(MAX_NESTING).count();
    let joins = sql.as_bytes().windows(4).filter(|word| word.eq_ignore_ascii_case(b"join"));
    let levels = levels + joins.take(MAX_JOINS).count();
    let needed = (256 << 10) + BYTES_A_BYTE * sql.len().min(MAX_SQL_BYTES) + BYTES_A_LEVEL * levels;
    stacker::maybe_grow(needed, needed, work)
}

pub(crate) struct Parsed {
    pub query: Query,
    pub item_texts: ItemTexts,
}

pub(crate) fn query(dialect: Dialect, sql: &str) -> Result<Box<Parsed>> {
    let mut tokens = tokens(dialect, sql)?;
    let mut statements =
        tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    // The rest of the parser's grammar is never reached.
    if statements.clone().filter_map(<[_]>::first).any(starts_other_statement) {
        return not_read_only();
    } else if statements.nth(1).is_some() {
        return refuse!(Unsupported, "Send one statement at a time.");
    }
    tokens.retain(|token| token.token != Token::SemiColon);
    if tokens.windows(2).any(is_split_number) {
        return refuse!(
            Syntax,
            "A number runs into a word. Write it in decimal, or put the name in quotes."
        );
    }
    let item_texts = dialect.names_outputs_by_text().then(|| ItemTexts::new(sql, &tokens));
    let item_texts = item_texts.unwrap_or_default();
    let mut parser = parser(dialect, respell(dialect, tokens)?);
    let query = *parser.parse_query().map_err(syntax)?;
    expect_end(&parser).map(|()| Box::new(Parsed { query, item_texts }))
}

/// Takes a query out of the Markdown fence, or the backticks, that a model put around it.
pub(crate) fn without_markdown(sql: &str) -> &str {
    let text = sql.trim();
    let inner = text.trim_start_matches('`');
    let fence = text.get(..text.len() - inner.len()).filter(|fence| !fence.is_empty());
    let Some(inner) = fence.and_then(|fence| inner.trim_end_matches(';').strip_suffix(fence))
    else {
        return sql;
    };
    let is_language = |word: &str| {
        word.to_ascii_lowercase().contains("sql") || is_among(word, "postgres clickhouse mariadb")
    };
    let first = inner.split_once(char::is_whitespace).filter(|(word, _)| is_language(word));
    first.map_or(inner, |(_, query)| query)
}

/// Checks that the operator's `sql` is one expression, which can stand in parentheses.
pub fn check_expression(dialect: Dialect, sql: &str) -> std::result::Result<(), Refusal> {
    with_stack_for(sql, || {
        let tokens = tokens(dialect, sql)?;
        if tokens.iter().any(|it| matches!(it.token, Token::Placeholder(_) | Token::SemiColon)) {
            return refuse!(Syntax, "It cannot hold a parameter or a semicolon.");
        }
        let mut parser = parser(dialect, respell(dialect, tokens)?);
        parser.parse_expr().map_err(syntax)?;
        expect_end(&parser)
    })
}

/// Splits SQL into tokens, without spaces and comments, and refuses what is over a limit.
pub(crate) fn tokens(dialect: Dialect, sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_SQL_BYTES {
        return refuse!(
            TooLarge,
            "The SQL is over the limit of {MAX_SQL_BYTES} bytes. Write a shorter query."
        );
    }
    let is_mysql = match dialect {
        Dialect::Mysql => true,
        Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => false,
    };
    if is_mysql {
        mysql::check_comments(sql)?;
    }
    let keeps_escapes = dialect.keeps_unknown_escapes();
    let unescapes = !keeps_escapes && !is_mysql;
    let mut tokenizer = Tokenizer::new(dialect.grammar(), sql).with_unescape(unescapes);
    let mut tokens = tokenizer.tokenize_with_location().map_err(|error| syntax(error.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if is_mysql {
        mysql::read_tokens(&mut tokens)?;
    }
    let (mut depth, mut copying, mut joins) = (0_usize, 0, 0);
    for TokenWithSpan { token, span } in &mut tokens {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.saturating_sub(1),
            Token::Word(Word {
                keyword: Keyword::GLOB | Keyword::REGEXP | Keyword::MATCH, ..
            }) => copying += 1,
            Token::Word(Word { keyword: Keyword::JOIN, .. }) => joins += 1,
            // The tokenizer reads the number 0x1F as the bytes X'1F'.
            Token::HexStringLiteral(hex)
                if span.end.column.checked_sub(span.start.column) == Some(hex.len() as u64 + 2) =>
            {
                *token = Token::Number(format!("0x{hex}"), false);
            }
            Token::SingleQuotedString(text) if keeps_escapes => {
                *text = escapes::in_clickhouse(text, '\'')?
            }
            Token::Word(Word { value, quote_style: Some(quote), .. }) if keeps_escapes => {
                *value = escapes::in_clickhouse(value, *quote)?;
            }
            _ => {}
        }
        if depth > MAX_NESTING || copying > MAX_COPYING_OPERATORS || joins > MAX_JOINS {
            return Err(syntax(ParserError::RecursionLimitExceeded));
        }
    }
    Ok(tokens)
}

pub(crate) fn parser(dialect: Dialect, tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(dialect.grammar())
        .with_recursion_limit(PARSER_DEPTH)
        .with_tokens_with_locations(tokens)
}

/// The query that `tokens` make up, if they are one and nothing more.
pub(crate) fn query_of(dialect: Dialect, tokens: &[Token]) -> Option<Box<Query>> {
    let mut parser = parser(dialect, tokens.iter().cloned().map(TokenWithSpan::wrap).collect());
    parser.parse_query().ok().filter(|_| expect_end(&parser).is_ok())
}

/// Does what [`respell`] does, for tokens whose places in the text do not matter.
pub(crate) fn respelled(dialect: Dialect, tokens: &[Token]) -> Option<Vec<Token>> {
    let tokens =
        respell(dialect, tokens.iter().cloned().map(TokenWithSpan::wrap).collect()).ok()?;
    // These tokens are printed and read again, and in MySQL a marker's `#` would start a comment.
    let printable = |token| match token {
        Token::Word(Word { value, quote_style: None, .. })
            if dialect.glues_markers() && value.starts_with('#') =>
        {
            Token::make_keyword("NULL")
        }
        token => token,
    };
    Some(tokens.into_iter().map(|token| printable(token.token)).collect())
}

/// The parts of the name, if the expression is only a name.
pub(crate) fn name_parts(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// A select item's alias, or else the name of the column that it is.
pub(crate) fn output_name(dialect: Dialect, item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(dialect.fold(alias).into()),
        SelectItem::UnnamedExpr(expr) => Some(dialect.fold_last(name_parts(expr)?)),
        _ => None,
    }
}

/// Whether `word`, in any case, is one of the `words`, which spaces separate.
pub(crate) fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

pub(crate) fn expect_end(parser: &Parser<'_>) -> Result<()> {
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(()),
        found => parser.expected("the end of the statement", found).map_err(syntax),
    }
}

pub(crate) fn syntax(error: ParserError) -> Refusal {
    match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => {
            let why = why.get(..why.floor_char_boundary(300)).unwrap_or_default();
            Refusal { code: Code::Syntax, message: format!("The SQL cannot be parsed. {why}.") }
        }
    }
}

pub(crate) fn too_deep() -> Refusal {
    let message = format!(
        "The SQL is nested more than {MAX_NESTING} deep, or chains too many operators. Simplify it."
    );
    Refusal { code: Code::TooLarge, message }
}

/// The tokenizer reads `0b101` as 0 with the alias `b101`.
fn is_split_number(pair: &[TokenWithSpan]) -> bool {
    matches!(pair, [number, word] if number.span.end == word.span.start
        && matches!(number.token, Token::Number(..))
        && matches!(word.token, Token::Word(Word { quote_style: None, .. })))
}

fn starts_other_statement(first: &TokenWithSpan) -> bool {
    const VERBS: &str = "ALTER ANALYZE ATTACH BACKUP BEGIN CALL CHECK CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE \
        DEALLOCATE DECLARE DELETE DESC DESCRIBE DETACH DISCARD DO DROP END EXCHANGE EXECUTE EXISTS EXPLAIN FETCH FLUSH GRANT HANDLER IMPORT \
        INSERT KILL LISTEN LOAD LOCK MERGE MOVE NOTIFY OPTIMIZE PRAGMA PREPARE REASSIGN REFRESH REINDEX RELEASE RENAME REPLACE \
        RESET RESTORE REVOKE ROLLBACK SAVEPOINT SET SHOW START SYSTEM TRUNCATE UNDROP UPDATE USE VACUUM";
    matches!(&first.token, Token::Word(word) if is_among(&word.value, VERBS))
}
