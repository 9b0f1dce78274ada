# shellcheck shell=bash
# Bash's completion for shakedown, which the program itself works out.

_shakedown() {
  local word words=() answer=()
  # Bash splits --backend=cpu into three words.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
    [[ $word == = ]] || words+=("$word")
  done
  [[ ${COMP_WORDS[COMP_CWORD]} != = ]] || words+=("")
  mapfile -t answer < <("${1/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null)
  COMPREPLY=("${answer[@]:1}")
  if [[ ${answer[0]:-} == files ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  fi
}
complete -F _shakedown shakedown
