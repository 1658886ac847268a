package baton

import (
	"slices"
	"strings"
	"unicode/utf8"

	"example.com/baton.git/clients/go/batonv1"
)

const messageBytes = 4000

// secrets are the tokens of a lease, which must stay out of all that is stored.
type secrets []string

func secretsOf(lease *batonv1.Lease) secrets {
	// A token that is only a word or two is a stand-in, and may well be ordinary text.
	return slices.DeleteFunc(secrets{lease.GetToken(), lease.GetUserToken()}, func(token string) bool { return len(token) < 8 })
}

func (s secrets) areIn(text string) bool {
	return slices.ContainsFunc(s, func(secret string) bool { return strings.Contains(text, secret) })
}

// redacted also mends what is not UTF-8, which protobuf cannot carry.
func (s secrets) redacted(text string) string { return strings.ToValidUTF8(s.hidden(text), "\ufffd") }

func (s secrets) hidden(text string) string {
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, "[secret]")
	}
	return text
}

// doubtfulFrom finds an end of the text that more text could make into a secret or a character.
func (s secrets) doubtfulFrom(text string) int {
	longest := utf8.UTFMax
	for _, secret := range s {
		longest = max(longest, len(secret))
	}
	for start := max(len(text)-longest, 0); start < len(text); start++ {
		end := text[start:]
		if !utf8.FullRuneInString(end) || slices.ContainsFunc(s, func(secret string) bool { return strings.HasPrefix(secret, end) }) {
			return start
		}
	}
	return len(text)
}

// clip cuts between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}
