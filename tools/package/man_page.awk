# Turns --help into a man page, so that the two cannot differ. A line "# NAME" starts the help of
# that command. The variables program, version, summary and other fill the first and last sections.

function escaped(text) {
  gsub(/\\/, "\\(rs", text)
  gsub(/-/, "\\-", text)
  gsub(/'/, "\\(aq", text)
  gsub(/`/, "\\(ga", text)
  gsub(/\^/, "\\(ha", text)
  return "\\&" text
}

function heading(macro, title) {
  print macro " " escaped(title)
  after_blank = 0
}

BEGIN {
  print ".TH " toupper(program) " 1 \"\" \"racecheck " version "\""
  print ".nh\n.ad l\n.SH NAME\n" program " \\- " summary "\n.SH DESCRIPTION"
}

!NF { after_blank = 1; next }

/^# / { in_command = 1; heading(".SH", toupper(program " " $2)); next }

/^[A-Z][A-Za-z ]*:$/ {
  sub(/:$/, "")
  if (in_command) heading(".SS", $0); else heading(".SH", toupper($0))
  next
}

# A table's row: a term, two or more spaces, and its meaning.
/^  [^ ].*  / {
  sub(/^  /, "")
  match($0, /  +/)
  meaning = substr($0, RSTART + RLENGTH)
  sub(/^# /, "", meaning)
  print ".TP\n\\fB" escaped(substr($0, 1, RSTART - 1)) "\\fR\n" escaped(meaning)
  after_blank = 0
  next
}

{
  if (after_blank) print ".PP"
  after_blank = 0
  print escaped($0)
  if (/^Usage:/) after_blank = 1
}

END { print ".SH SEE ALSO\n.BR " other " (1)" }
