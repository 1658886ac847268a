package baton

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"example.com/baton.git/clients/go/batonv1"
)

// textOf gives what was said, with a word for what is no text.
func textOf(turn *batonv1.DialogueTurn) string {
	var texts []string
	for _, part := range turn.GetParts() {
		if part.GetData() != nil {
			texts = append(texts, "(binary data)")
		} else {
			texts = append(texts, cmp.Or(part.GetText(), part.GetJson(), part.GetUri(), part.GetFile().GetName()))
		}
	}
	return strings.Join(texts, "\n")
}

// partsOf gives the parts of some artifacts, and one for a JSON value.
func partsOf(artifacts []*batonv1.Artifact, text string) (parts []*batonv1.Part) {
	for _, artifact := range artifacts {
		parts = append(parts, artifact.GetParts()...)
	}
	return append(parts, &batonv1.Part{Content: &batonv1.Part_Json{Json: text}})
}

// filesIn gives each file once.
func (o origin) filesIn(parts []*batonv1.Part) (files []File) {
	add := func(file File) {
		if !slices.ContainsFunc(files, func(known File) bool { return known.digest == file.digest && known.Name == file.Name }) {
			files = append(files, file)
		}
	}
	var search func(value any)
	search = func(value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				search(item)
			}
		case map[string]any:
			if value["baton_file"] == nil {
				for _, name := range slices.Sorted(maps.Keys(value)) {
					search(value[name])
				}
			} else if text, _, err := write(value); err == nil {
				if file, err := read[File](text, o); err == nil {
					add(file)
				}
			}
		}
	}
	for _, part := range parts {
		var value any
		if file := part.GetFile(); file != nil {
			add(File{file.Name, file.MediaType, file.Size, file.Sha256, &fileSource{origin: o}})
		} else if decode([]byte(part.GetJson()), &value) == nil {
			search(value)
		}
	}
	return files
}
