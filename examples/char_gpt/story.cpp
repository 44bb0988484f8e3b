#include "examples/char_gpt/story.h"

namespace char_gpt {

std::string_view story() {
  return R"(The Bell of Low Ferry

There was once a town called Low Ferry, and it stood on both sides of a wide brown river. There was no
bridge. If you wanted to cross, you went down to the water and rang the bell, and the ferryman came for you
in his flat boat. The bell was older than the boat, and the boat was older than the ferryman, and the
ferryman was very old indeed.

One night in the first week of winter the frost came down hard, and in the morning the bell would not ring.
It had a crack in it as long as a hand. The baker stood on the east bank with forty loaves and shouted until
the bread was cold. The doctor stood on the west bank with her black bag and waved her hat. The ferryman sat
by his fire with his back to the window, and thought that it was a very quiet day.

"We must have a new bell," said the baker.

"We must have it before the spring fog," said the doctor, "for in the fog he will not even see my hat."

So they went up the hill to the forge, where the smith lived with a grey cat and a girl called Mira. Mira
had come to the forge to carry coal. She had been there for two years, and in all that time the smith had
not let her strike the iron once. She carried the coal, and she swept the floor, and she watched.

The smith heard them out. Then he held up his right arm, which was tied to a board.

"I fell on the ice," he said. "I cannot lift a hammer until the summer. I cannot lift a spoon."

"Then who will make the bell?" said the baker.

The smith looked at the cat. The cat looked at the fire. Then they both looked at Mira.

"I have never made anything," said Mira.

"You have made a great deal of noise with that broom," said the smith. "A bell is much the same. We will
begin in the morning."

In the morning it was still dark when she came down the ladder. She laid the fire as she had always laid it,
with the small coal under and the large coal over, and she worked the bellows until the heart of it was
white. Then she took the best bar of iron from the wall and asked what she should do with it.

"Put it back," said the smith. "Today you will make a nail."

"The town does not want a nail."

"The town does not know what it wants. Take the thin rod, and put the end of it in the fire, and tell me
what you see."

She saw the iron turn from black to red, and from red to the colour of a ripe plum, and from that to the
colour of the sun going down. She told him so. Then it turned yellow, and then it threw out small white
stars, and she told him that as well.

"That was very pretty," said the smith. "You have burned it. Cut off the end and begin again."

She made eleven nails that day, and no two of them were alike. The first was bent and the second was flat.
The third had no head, and the fourth had two. The smith laid them in a row on the sill of the window and
looked at them for a long time, and she waited for him to be angry.

"Which is the best?" he said.

"The last one."

"And what is wrong with it?"

"It is too thick in the neck."

"Then tomorrow make it a little thinner in the neck. Only a little, mind. If you try to mend the whole fault
at once, you will go past the mark and have a new fault on the other side. Look at what you made, and look at
what you meant, and take one small step from the one to the other. That is all I know. It took me thirty
years to learn it, and now I have told it to you before supper."

The next day she made twenty nails, and the day after that she made fifty. Her hands were sore, and then
they were hard. At the end of the week the smith shut his eyes and put his good hand into the box, and he
could not tell her nails from his own. He did not say so. He said that the floor wanted sweeping. But that
night there was an egg in her soup.

After the nails she made a hook, and after the hook she made a hinge, and after the hinge she made a chain
of nine links. The snow came and lay on the roof of the forge and melted there. Down in the town the people
had hung a pan on the post by the water, and they beat it with a stick when they wanted the boat. The
ferryman said that he had been called by a bell for sixty years and did not mean to be called by a pan. He
came when he felt like it.

Every third day the baker walked up the hill to ask about the bell.

"It is coming along," said the smith.

"That is a hinge," said the baker.

"It is coming along by way of a hinge," said the smith.

On the shortest day of the year he told her to bring the old bell up from the river. She brought it on a
sledge, and they set it on the floor and walked round it. It was not cast, as the bells of a church are cast.
It had been beaten out of one sheet of steel, and folded, and closed at the sides with rivets, like the bell
of a cow as big as a house. All over it were the marks of a hammer, as close and as even as the scales of a
fish.

"Who made it?" said Mira.

"Nobody knows. But you may know a good deal about her, if you look."

"How do you know that it was a woman?"

"I do not. But the hammer was light, and the marks lean to the left, and she stopped here to rest, and here
she had a better idea. Put your hand inside. What do you feel?"

Mira put her hand inside. The steel was thin at the shoulder and thick at the lip, and it went from the one
to the other so slowly that she could not find the place where it changed. She sat on the floor with her arm
in the bell until the fire was low. That night she dreamed of it, and in the dream it was as soft as bread.

They had no steel, and so they had to make some. They took the iron bars from the wall and packed them in a
clay box with charcoal and burnt bone, and they kept the box red for five days and five nights. The smith
watched by day and Mira watched by night, and the cat watched whenever it was awake. When they broke the box
open, the bars were grey and covered with blisters.

"We have spoiled them," said Mira.

"We have only begun on them. They are hard on the outside and soft on the inside, like the doctor. Now we
must make them the same all through."

So she laid the bars together and brought them to a yellow heat and beat them into one. She drew that one
out long, and cut it, and folded it back on itself, and beat it into one again. Two layers made four, and
four made eight. She counted them under her breath as she worked. By the tenth fold there were more than a
thousand, and the bar looked just as it had looked at the start.

"Where have they all gone?" she said.

"They are all there. But each of them has given a little to the next, and now none of them is very wrong."

It took her nine days to beat the bar into a sheet, and four days to bend the sheet into a bell. She closed
the sides with rivets of her own making. She hung it from the beam with her own hook and her own chain. It
was the same height as the old bell and the same width, and she thought that it was the most beautiful thing
in the world. The smith gave her the small hammer, and she struck it on the lip.

It said, "Clunk."

The cat got up and left the room.

Mira did not cry, because the forge was too dry a place for it. She went out and stood in the snow. After a
time the smith came and stood beside her, with his coat over his bad arm, and they looked down at the river
and the two halves of the town.

"I made it just like the old one," she said. "I measured it all over. I even put in the place where she
stopped to rest."

"Yes," said the smith. "You learned that bell by heart. But you did not learn why it rang. Her steel was not
your steel, and her fire was not your fire. If she had stood where you stand, she would have made a
different bell."

"Then how am I to know what to make?"

"How did you know about the nail?"

Mira thought about it. "I looked at it," she said.

"Well," said the smith, "you cannot look at a sound." And he went in to his supper.

She stayed in the snow a little longer. Then she went in and took down the small hammer, and she began to
tap the bell very lightly, all the way round, with her ear close to the steel. In one place it was dull and
in another place it was sharp. In one place it buzzed like a fly in a jar. She took a piece of chalk and
marked each place as she found it. When she had done, the bell was nearly white.

She began with the buzz, and worked backward. The buzz came from the seam, and the seam was loose because of
a rivet, and the rivet was loose because she had made the hole too large, on a day when she was tired and
wanted to be done. It seemed to her that every fault in the bell had a thread tied to it, and that if she
was patient she could follow the thread back through all the days of the winter to the very blow that was to
blame. Some blows were a great deal to blame and some were only a little. She mended each as much as it
deserved, and no more.

Then she struck the bell again, and it said, "Clank."

"That is better," said the smith from his bed.

So it went on. In the morning she struck the bell and listened. All day she thinned it here and drew it out
there, and in the evening she struck it again. Some days it was better and some days it was worse. When it
had been better for three days together she grew bold and took large steps, and when it was worse she took
small ones. She kept the score in chalk on the back of the door. The line went down steeply at first, like
the road from the forge, and then more gently, like the road through the town, and at last it lay almost as
flat as the river.

The ice broke up and went away to the sea. The baker came up the hill and did not ask about the bell, for he
had heard it every morning and every evening for six weeks, and so had everyone else. He left a loaf on the
step. The doctor came and took the board off the arm of the smith, and told him that he was on no account to
use it. She said that there would be fog before the end of the month.

"It is not ready," said Mira. "There is still something wrong in the lip."

"There will always be something wrong in the lip," said the smith. "You have been hearing it in this one
room for so long that you are making a bell for this room. It does not have to ring here. It has to ring
over the water, in the wet, for a deaf old man who is thinking about his dinner. Harden it, and take it
down, and try it on someone who has not heard it before."

This was the part that she was afraid of. Steel must be made red and then made cold all at once, and if
there is any weakness in it, that is when it will break. A whole winter can be lost in the time that it
takes to sneeze. They waited for night, so that she could see the colour truly. They shut the door and hung
a sack over the window. She turned the bell in the fire until it was the same red all over, with no shadow
in it anywhere, and she did not ask the smith if it was time. She lifted it with the long tongs and walked
three steps and put it in the barrel.

The water roared. The room was full of steam. She stood with her eyes shut and listened for the small, high
sound of a crack, and she went on listening for a long time after there could not have been one.

"You may breathe now," said the smith. "I am going to."

She warmed it once more, gently, until a colour like straw ran over the steel, for a thing that is only hard
will not last. Then she rubbed it with oil and went up the ladder and slept in her boots.

When she woke, the window was white. She thought at first that it had snowed again, but it was the fog. It
had come up from the river in the night and filled the valley to the brim. She could not see the gate. She
put the bell on the sledge, though there was no snow left to run on, and dragged it down the hill through
the mud, and the smith walked behind her and told her where the road was.

There were people at the edge of the water. She heard them before she saw them. The baker was there with his
loaves, and the miller with his sacks, and a boy with six geese. The doctor was there too, walking up and
down, because a woman on the far side was going to have a child that day, and the child would not wait for
the weather. They had been beating the pan for an hour. There was a hole in it.

Nobody said anything. The miller lifted the bell and the baker held the post, and Mira climbed up and put
the hook through the ring. It looked small out of doors. She tied the rope to the tongue and climbed down
and held out the end of the rope to the smith.

"I am on no account to use my arm," said the smith.

So she pulled it herself.

It was not the sound of the old bell. The old bell had been deep and slow, like a cow in a far field. This
one was clear and high, and it went out over the water like a stone that skips, and it kept on going when
she thought that it must stop. The geese were quiet. Drops fell from all the branches of the willow. She
could hear that there was still something wrong in the lip, and she found that she did not mind.

They waited. The fog lay on the river and the river slid under the fog.

Then, a long way off, a door opened and shut. There were steps on wet boards. There was the rattle of a
chain, and the knock of an oar, and a cough. And by and by the flat nose of the boat came out of the white,
with the ferryman standing up in the back of it.

"There is no need to ring so loud," he said. "I am not deaf."

The doctor got in first, and then the baker, and then the miller, and then the boy and five of the geese.
The child was born at noon, and was a girl, and it was said that she had a fine clear voice. The sixth goose
stayed on the bank and lived there for many years.

Mira and the smith walked back up the hill. Half way up they came out of the top of the fog into the sun,
and there was the forge with its door open, and the cat asleep on the step.

"What shall I make tomorrow?" said Mira.

"What do you want to make?"

She thought about it all the way to the gate. She thought of a plough, and a lock, and a clock for the
market. She thought of a bridge, but it did not seem fair to the ferryman.

"I think I will make a nail," she said. "I have had an idea about the neck."

The smith nodded. He went in and hung up his coat. Then he took the broom from the corner, with his good
hand, and began to sweep the floor.

The bell is there still. The boat has been mended so often that it is a different boat, and there have been
four ferrymen since, each as old as the last. If you go down to the water you may ring it yourself. But
first put your hand inside, and feel how it is thin at the shoulder and thick at the lip. Look at the marks
of the hammer, as close and as even as the scales of a fish. Nobody in the town can tell you who made it.
But you may know a good deal about her, if you look.
)";
}

}  // namespace char_gpt
