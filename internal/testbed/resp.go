package testbed

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// A frame is one RESP2 or RESP3 value. Its buffers are reused by the next read.
type frame struct {
	raw   []byte
	bulks [][2]int // where each bulk string lies in raw
}

func (f *frame) read(r *bufio.Reader) error {
	f.raw, f.bulks = f.raw[:0], f.bulks[:0]
	for pending := 1; pending > 0; pending-- {
		line, err := r.ReadBytes('\n')
		if err != nil {
			return err
		}
		f.raw = append(f.raw, line...)
		kind := line[0]
		if bytes.IndexByte([]byte("$=!*~>%|"), kind) < 0 {
			continue // the line was the whole value
		}
		size, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		if err != nil {
			return fmt.Errorf("bad RESP header %q", line)
		}
		switch {
		case size < 0: // null
		case kind == '*' || kind == '~' || kind == '>':
			pending += size
		case kind == '%':
			pending += 2 * size
		case kind == '|': // attributes, and then the value that they describe
			pending += 2*size + 1
		default:
			start := len(f.raw)
			f.raw = slices.Grow(f.raw, size+2)[:start+size+2]
			if _, err := io.ReadFull(r, f.raw[start:]); err != nil {
				return err
			}
			f.bulks = append(f.bulks, [2]int{start, start + size})
		}
	}
	return nil
}

// strings returns a copy of the bulk strings: for a request, its arguments.
func (f *frame) strings() []string {
	raw, args := string(f.raw), make([]string, len(f.bulks))
	for i, b := range f.bulks {
		args[i] = raw[b[0]:b[1]]
	}
	return args
}

func (f *frame) isPush() bool { return f.raw[0] == '>' }

// isMessage reports whether a frame sent to a subscriber is a published message.
func (f *frame) isMessage() bool {
	if len(f.bulks) < 3 {
		return false
	}
	kind := string(f.raw[f.bulks[0][0]:f.bulks[0][1]])
	return kind == "message" || kind == "smessage" || kind == "pmessage"
}
