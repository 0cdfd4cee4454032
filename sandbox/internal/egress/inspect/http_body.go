package inspect

import (
	"strconv"
	"strings"
)

// framing says where the body ends, and so where the next request starts.
func (r *request) framing() (length int64, chunked bool, err error) {
	lengths, codings := r.values("content-length"), r.values("transfer-encoding")
	switch {
	case len(lengths)+len(codings) == 0:
		return 0, false, nil
	case len(lengths)+len(codings) > 1:
	case len(codings) == 1:
		// EqualFold alone would accept the Kelvin sign for "k".
		isChunked := strings.EqualFold(codings[0], "chunked") && isToken(codings[0])
		if isChunked && r.version == "HTTP/1.1" && r.method != "CONNECT" {
			return 0, true, nil
		}
	default:
		if n, err := strconv.ParseUint(lengths[0], 10, 63); err == nil && (n == 0 || r.method != "CONNECT") {
			return int64(n), false, nil
		}
	}
	return 0, false, UnreadableError("the length of the HTTP request is ambiguous")
}

func (i *inspection) passChunks() error {
	malformed := UnreadableError("a chunk of the HTTP request is malformed")
	for {
		line, _, err := i.readLine()
		if err != nil {
			return err
		}
		// Chunk extensions are dropped, which any intermediary may do, because parsers differ most over them.
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
		if err != nil {
			return malformed
		}
		if size == 0 {
			return i.passTrailer()
		}
		if err := i.send([]byte(strconv.FormatUint(size, 16) + "\r\n")); err != nil {
			return err
		}
		if err := i.pass(int64(size)); err != nil {
			return err
		}
		line, _, err = i.readLine()
		if err != nil {
			return err
		}
		if line != "" {
			return malformed
		}
		if err := i.send([]byte("\r\n")); err != nil {
			return err
		}
	}
}

func (i *inspection) passTrailer() error {
	fields, err := i.readFields()
	if err != nil {
		return err
	}
	// Some servers merge the trailer into the header.
	trailer := request{fields: fields}
	trailer.remove("host")
	return i.sendFields("0\r\n", trailer.fields)
}
