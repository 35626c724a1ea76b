"""How each supported database spells the few things in which SQL dialects differ."""

from dataclasses import dataclass

from sqlglot import exp

from distroc.data.labels import Label

# No match overflows a double. The pattern has no backslash, which dialects read differently.
_NUMBER = "'^[-+]?([0-9]{{1,99}}[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{{1,2}})?$'"


@dataclass(frozen=True)
class Dialect:
    """The templates take an expression in place of `{0}`."""

    name: str  # in sqlglot, which quotes names and text
    to_text: str  # gives text that is compared exactly, whatever the column's collation
    is_numeric: str  # tests whether a column holds a number, as opposed to text
    parse_number: str  # gives NULL for text that is no number
    cast: str = "CAST({0} AS DOUBLE)"
    may_cast: str | None = None  # a test, where `cast` would make 0 of text that is no number
    character: str = "CHR({code})"  # may use the code point, or its UTF-8 bytes in hex
    greatest: str = "GREATEST"
    least: str = "LEAST"
    exclude: str | None = None  # the keyword that leaves columns out of `*`, if there is one
    ignores_case: bool = True  # in the names of columns, even if they are quoted
    max_name_bytes: int | None = None  # beyond which a name is cut off in silence
    fails_on_underflow: bool = False
    limits_nesting: bool = False  # SQLite before 3.46 parses only about 15 nested SELECTs

    @property
    def to_number(self) -> str:
        """The template that fails or gives NULL for text that is no number."""
        return _cast_if(self.may_cast, self.cast) if self.may_cast else self.cast

    def quote(self, name: str) -> str:
        return str(exp.to_identifier(name, quoted=True).sql(self.name))

    def literal(self, value: Label) -> str:
        return str(exp.convert(value).sql(self.name))

    def invisible(self, character: str) -> str:
        """Spell a character that would be lost on a reader, or changed by an editor."""
        return self.character.format(code=ord(character), utf8=character.encode().hex())

    def column_key(self, name: str) -> bytes:
        """Return what the database sees of a column's name."""
        if self.ignores_case:
            name = name.lower()
        return name.encode()[: self.max_name_bytes]


def _cast_if(test: str, cast: str) -> str:
    return f"CASE WHEN {test} THEN {cast} END"


_SQLITE_MAY_CAST = "CAST({0} AS REAL) = {0}"
_MYSQL_MAY_CAST = "CHARSET({0}) = 'binary' OR TRIM({0}) REGEXP " + _NUMBER

_DIALECTS = (
    Dialect(
        "duckdb",
        to_text="CAST({0} AS VARCHAR) COLLATE C",
        is_numeric="TYPEOF({0}) <> 'VARCHAR' AND TYPEOF({0}) NOT LIKE 'ENUM%'",
        parse_number="CASE WHEN {0} ~ " + _NUMBER + " THEN TRY_CAST({0} AS DOUBLE) END",
        exclude="EXCLUDE",
    ),
    Dialect(
        "sqlite",
        to_text="CAST({0} AS TEXT) COLLATE BINARY",
        is_numeric="TYPEOF({0}) <> 'text'",
        parse_number=_cast_if(_SQLITE_MAY_CAST, "CAST({0} AS REAL)"),
        cast="CAST({0} AS REAL)",
        may_cast=_SQLITE_MAY_CAST,
        greatest="MAX",
        least="MIN",
        character="CHAR({code})",
        limits_nesting=True,
    ),
    Dialect(
        "postgres",
        to_text='CAST({0} AS TEXT) COLLATE "C"',
        is_numeric="JSON_TYPEOF(TO_JSON({0})) <> 'string'",
        parse_number="CASE WHEN {0} ~ " + _NUMBER + " THEN CAST({0} AS DOUBLE PRECISION) END",
        cast="CAST({0} AS DOUBLE PRECISION)",
        ignores_case=False,
        max_name_bytes=63,
        fails_on_underflow=True,
    ),
    Dialect(
        "mysql",
        to_text="CONVERT({0} USING utf8mb4) COLLATE utf8mb4_0900_bin",
        is_numeric="CHARSET({0}) = 'binary'",
        parse_number=_cast_if(_MYSQL_MAY_CAST, "CAST({0} AS DOUBLE)"),
        may_cast=_MYSQL_MAY_CAST,
        character="_utf8mb4 X'{utf8}'",
    ),
    Dialect(
        "bigquery",
        to_text="COLLATE(CAST({0} AS STRING), '')",
        is_numeric="NOT STARTS_WITH(TO_JSON_STRING({0}), '\"')",
        parse_number="SAFE_CAST({0} AS FLOAT64)",
        cast="CAST({0} AS FLOAT64)",
        exclude="EXCEPT",
    ),
    Dialect(
        "snowflake",
        to_text="COLLATE(CAST({0} AS VARCHAR), '')",
        is_numeric="TYPEOF(TO_VARIANT({0})) <> 'VARCHAR'",
        parse_number="TRY_CAST({0} AS DOUBLE)",
        exclude="EXCLUDE",
        ignores_case=False,
    ),
    Dialect(
        "databricks",
        to_text="CAST({0} AS STRING) COLLATE UTF8_BINARY",
        is_numeric="TYPEOF({0}) NOT LIKE 'string%'",
        character="DECODE(UNHEX('{utf8}'), 'UTF-8')",
        parse_number="TRY_CAST({0} AS DOUBLE)",
        exclude="EXCEPT",
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
