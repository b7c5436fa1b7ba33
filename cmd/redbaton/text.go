package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// printable escapes all that a terminal might act on, and bytes that are not UTF-8.
func printable(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; strconv.IsPrint(r) && utf8.ValidString(char) {
			b.WriteString(char)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// show returns a name as it is, or in Go's quotes if it would be misread.
// Different names never look the same in the bytes shown.
func show(name string) string {
	if name != printable(name) || name != strings.TrimSpace(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

// process names a holder or waiter. One from Redisson has only an id.
func process(host string, pid int, id string) string {
	if pid == 0 {
		return show(id)
	}
	return fmt.Sprintf("%s (pid %d)", show(host), pid)
}

func span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func age(since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return span(time.Since(since))
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// A table is rows of cells, which it makes printable.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	return b.String()
}

// printSections writes them to standard output, with blank lines between.
func printSections(sections ...string) error {
	_, err := fmt.Print(strings.Join(sections, "\n"))
	return err
}

// A text is any bytes. JSON strings hold only UTF-8, so others become {"base64": ...}.
type text string

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(map[string][]byte{"base64": []byte(t)})
}

// printJSON also escapes the control characters that JSON allows in strings.
func printJSON[T any](v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	var b bytes.Buffer
	for _, r := range string(data) + "\n" {
		if r == '\n' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	_, err = b.WriteTo(os.Stdout)
	return err
}
