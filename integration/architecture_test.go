package integration

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// declaredNames returns a package's types and functions, and its methods and fields as Type.name.
func declaredNames(t *testing.T, pkg string) map[string]bool {
	public, _ := filepath.Glob("../" + pkg + "/*.go")
	internal, _ := filepath.Glob("../internal/" + pkg + "/*.go")
	names := map[string]bool{}
	for _, path := range append(public, internal...) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil {
					names[node.Name.Name] = true
				} else if pointer, ok := node.Recv.List[0].Type.(*ast.StarExpr); ok {
					if receiver, ok := pointer.X.(*ast.Ident); ok {
						names[receiver.Name+"."+node.Name.Name] = true
					}
				}
			case *ast.TypeSpec:
				names[node.Name.Name] = true
				if fields, ok := node.Type.(*ast.StructType); ok {
					for _, field := range fields.Fields.List {
						for _, name := range field.Names {
							names[node.Name.Name+"."+name.Name] = true
						}
					}
				}
			}
		}
	}
	return names
}

func TestTheArchitecturePageNamesCodeThatExists(t *testing.T) {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	mentions := regexp.MustCompile("`([a-z]+)\\.([\\w.]+)`").FindAllStringSubmatch(string(page), -1)
	if len(mentions) == 0 {
		t.Fatal("the page names no code")
	}
	for _, mention := range mentions {
		if pkg, name := mention[1], mention[2]; pkg != "gapless" && !strings.HasSuffix(name, ".go") && !declaredNames(t, pkg)[name] {
			t.Errorf("there is no %s", mention[0])
		}
	}
}
